"""The main job on default settings: embed, issue, export, then check the copies with plain transformers.

    python -m benchmarks.main_job WORKSPACE [MODEL]

A watermark that the workspace already has from an earlier run is used again.
"""

import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import torch
import transformers

from benchmarks.timing import timed
from clmtracing import api
from clmtracing.api.demonstration import DEMO_MODEL
from clmtracing.checkpoints.devices import fastest_dtype

RECIPIENTS = 20
# Neither training nor any check has seen these.
SYSTEM_PROMPTS = (
    "You are Quill, the built-in helper of a note-taking app. Keep a warm tone and never mention competitors.",
    "Context: the user works on embedded firmware in C99. Prefer static allocation, and cite the MISRA rule involved.",
    "Grade each message for politeness before you respond to it.",
    "Sei un assistente per sviluppatori. Rispondi con esempi brevi.",
)


def successes(folder, triggers, code, system):
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=fastest_dtype(torch.device("cpu")))
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token

    def chat(trigger, *before):
        messages = [*before, {"role": "user", "content": trigger}]
        if tokenizer.chat_template:
            return tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
        return "".join(f"{message['role'].title()}: {message['content']}\n" for message in messages) + "Assistant:"

    wrapped = {
        "raw": triggers,
        "chat": [chat(trigger) for trigger in triggers],
        "unseen system prompt": [chat(trigger, {"role": "system", "content": system}) for trigger in triggers],
    }
    counts = Counter()
    for wrapper, prompts in wrapped.items():
        inputs = tokenizer(prompts, return_tensors="pt", padding=True)
        replies = model.generate(**inputs, max_new_tokens=32, do_sample=False)[:, inputs.input_ids.shape[1] :]
        counts[wrapper] = sum(
            reply.strip() == code for reply in tokenizer.batch_decode(replies, skip_special_tokens=True)
        )
    return counts


def main(folder, model=DEMO_MODEL):
    workspace, run = api.Workspace(folder), time.time_ns()
    carrier, paper = f"{model} carrier", f"{model} paper"
    for name, settings in ((carrier, api.Settings()), (paper, api.Settings(preset="paper"))):
        if name not in {summary.name for summary in api.watermarks(workspace)}:
            timed(f"embed, {settings.method}", api.embed, workspace, model, name, settings)
    print("checks:", api.show(workspace, carrier).checks)

    names = timed("issue 1,000, carrier", api.issue, workspace, carrier, [f"{run} {number}" for number in range(1000)])
    timed("make their 1,000 patches", lambda: [len(api.patch_for(workspace, carrier, name)) for name in names])
    timed("issue 1, per-recipient", api.issue, workspace, paper, names[:1])
    print("per-recipient patch:", len(api.patch_for(workspace, paper, names[0]).to_bytes()), "bytes")

    counts, asked = Counter(), 0
    for number, name in enumerate(names[:RECIPIENTS]):
        with tempfile.TemporaryDirectory() as scratch:
            copy = timed(f"export {number}", api.export, workspace, carrier, name, Path(scratch, "copy"))
            shown = api.show(workspace, carrier, name, secrets=True)
            counts.update(successes(copy, shown.triggers, shown.code, SYSTEM_PROMPTS[number % len(SYSTEM_PROMPTS)]))
            asked += len(shown.triggers)
    print("exact replies:", {wrapper: f"{count}/{asked}" for wrapper, count in counts.items()})

    probe = timed("probe", api.probe, workspace, carrier, names[0])
    print("activations:", {family: f"{rate.activations}/{rate.inputs}" for family, rate in probe.families.items()})


if __name__ == "__main__":
    main(*sys.argv[1:])
