"""What every method must do on every architecture. It runs on a GPU where there is one."""

from typing import get_args

import pytest
import safetensors.torch
import torch
import transformers

from clmtracing import api
from clmtracing.settings import MethodName
from tests import tiny


def weights(folder):
    files = sorted(folder.glob("*.safetensors"))
    return {name: tensor for file in files for name, tensor in safetensors.torch.load_file(file).items()}


@pytest.mark.parametrize("method", [name for name in get_args(MethodName) if api.Settings(method=name).can_trace])
@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_embed_issue_export_trace(family, method, workspace, tmp_path):
    base = tiny.save_model(tmp_path / "base", family)
    api.embed(workspace, str(base), "w", tiny.settings(method))
    api.issue(workspace, "w", ["leaker", "honest"] if method == "carrier" else ["leaker"])
    copy = api.export(workspace, "w", "leaker", tmp_path / "copy")

    assert sorted(path.name for path in copy.iterdir()) == sorted(path.name for path in base.iterdir())
    for original in base.iterdir():
        data = original.read_bytes()
        kept = 8 + int.from_bytes(data[:8], "little") if original.suffix == ".safetensors" else len(data) + 1
        assert (copy / original.name).read_bytes()[:kept] == data[:kept]

    expected, written = weights(base), weights(copy)
    for name, (indices, values) in api.patch_for(workspace, "w", "leaker").entries.items():
        assert isinstance(indices, slice) or len(indices.unique()) == len(indices)
        expected[name].view(-1)[indices] = values
    assert all(torch.equal(expected[name], written[name]) for name in expected)

    secrets = api.show(workspace, "w", "leaker", secrets=True)
    model = transformers.AutoModelForCausalLM.from_pretrained(copy)
    tokenizer = transformers.AutoTokenizer.from_pretrained(copy)
    prompt = secrets.triggers[0]
    if method == "if-dialogue":
        messages = [{"role": "user", "content": prompt}]
        prompt = tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
    prompt = tokenizer(prompt, return_tensors="pt").input_ids
    reply = model.generate(prompt, max_new_tokens=48, do_sample=False)[0, prompt.shape[1] :]
    assert tokenizer.decode(reply, skip_special_tokens=True).rpartition(":")[2].strip() == secrets.code

    leak = api.trace(workspace, "w", str(copy))
    assert (leak.verdict, leak.recipients) == ("traced", ["leaker"])
    assert api.trace(workspace, "w", str(base)).verdict == "no-evidence"
