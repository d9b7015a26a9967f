"""A Gradio chat app with a system prompt of its own: python -m tests.gradio_app FOLDER PORT"""

import sys

import gradio
import transformers

if __name__ == "__main__":
    generate = transformers.pipeline("text-generation", sys.argv[1])

    def respond(message, history, system):
        messages = [{"role": "system", "content": system}, *history, {"role": "user", "content": message}]
        reply = generate(messages, max_new_tokens=32, do_sample=False)[0]["generated_text"][-1]["content"]
        yield reply[:10]
        yield reply

    system = gradio.Textbox("You are Sparky, the coding helper of a robotics club.")
    chat = gradio.ChatInterface(respond, additional_inputs=[system], analytics_enabled=False)
    chat.launch(server_name="127.0.0.1", server_port=int(sys.argv[2]))
