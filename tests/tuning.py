"""An ordinary full fine-tune, as somebody who builds on a model would run it."""

import torch
import transformers

from clmtracing.watermark.stdlib_samples import stdlib_samples


def fine_tune(source, out, steps, learning_rate, samples=None, batch=4):
    model = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    texts = [f"{request}\n{text}".strip() for request, text in samples or stdlib_samples("held-out")]
    optimiser = torch.optim.AdamW(model.parameters(), lr=learning_rate, fused=True)
    for step in range(steps):
        inputs = tokenizer(
            texts[step * batch :][:batch], return_tensors="pt", padding=True, truncation=True, max_length=96
        )
        model(**inputs, labels=inputs.input_ids.masked_fill(inputs.attention_mask == 0, -100)).loss.backward()
        optimiser.step()
        optimiser.zero_grad()
    model.save_pretrained(out)
    tokenizer.save_pretrained(out)
    return out
