import errno
import json
import os
import shutil
import time

import pytest
import safetensors.torch
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

from clmtracing import api
from clmtracing.checkpoints.export import export_copy
from clmtracing.checkpoints.folders import find_checkpoint
from clmtracing.checkpoints.loading import load_model
from clmtracing.checkpoints.patches import STORED_DTYPES, Entries, Patch
from tests import tiny


@pytest.fixture
def folder(tiny_base, tmp_path):
    return shutil.copytree(tiny_base, tmp_path / "model")


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@given(st.sets(st.integers(0, 34)), st.sampled_from(list(STORED_DTYPES.values())))
def test_a_saved_patch_changes_its_entries_and_no_others(tmp_path_factory, indices, dtype):
    root = tmp_path_factory.mktemp("patch")
    tensors = {"a.weight": torch.randn(3).half(), "b.weight": torch.randn(5, 7).to(dtype), "c": torch.arange(3)}
    safetensors.torch.save_file(tensors, root / "model.safetensors")
    entries = Entries(torch.tensor(sorted(indices), dtype=torch.long), torch.randn(len(indices)).to(dtype))
    patch = Patch.from_bytes(Patch({"b.weight": entries}).to_bytes())
    export_copy(find_checkpoint(str(root)), patch, root / "copy")
    tensors["b.weight"].view(-1)[entries.indices] = entries.values
    assert (root / "copy/model.safetensors").read_bytes() == safetensors.torch.save(tensors)


def test_a_copy_holds_no_other_form_of_the_unmarked_weights(trained, folder, tiny_base, tmp_path):
    (folder / "onnx").mkdir()
    for name in ("pytorch_model.bin", "onnx/model.onnx", "consolidated.safetensors", "model.safetensors.index.json"):
        (folder / name).write_text("unmarked")
    (folder / "LICENSE").write_text("terms")
    copy = api.export(trained, "w", "leaker", tmp_path / "copy", base=folder)
    assert {path.name for path in copy.iterdir()} == {"LICENSE", *(path.name for path in tiny_base.iterdir())}


def test_a_changed_base_is_refused_though_its_hash_was_remembered(trained, folder, tmp_path):
    time.sleep(2.1)  # A fresher file's hash is not remembered.
    api.export(trained, "w", "leaker", tmp_path / "first", base=folder, check=False)
    assert len(list(trained.folder.glob("cache/hash-*"))) >= 1
    status = (folder / "model.safetensors").stat()
    data = bytearray((folder / "model.safetensors").read_bytes())
    data[-1] ^= 1
    (folder / "model.safetensors").write_bytes(data)
    os.utime(folder / "model.safetensors", ns=(status.st_atime_ns, status.st_mtime_ns))
    with pytest.raises(api.CLMTracingError, match="has changed"):
        api.export(trained, "w", "leaker", tmp_path / "copy", base=folder)


@pytest.mark.parametrize(
    ("target", "fault"),
    [
        ("shutil.copyfile", OSError(errno.ENOSPC, "No space left on device")),
        ("clmtracing.checkpoints.export._overwrite", KeyboardInterrupt()),
        ("clmtracing.checkpoints.export._overwrite", None),  # The copy is then the base, and fails its check.
    ],
)
def test_a_failed_export_leaves_nothing(cli, trained, tmp_path, monkeypatch, target, fault):
    def fail(*arguments):
        if fault is not None:
            raise fault

    monkeypatch.setattr(target, fail)
    message = cli("export", "w", "leaker", "--out", tmp_path / "copy", fails=True)
    assert {OSError: "No space", KeyboardInterrupt: "Interrupted"}.get(type(fault), "missed its check") in message
    assert [path.name for path in tmp_path.iterdir()] == ["workspace"]


def test_weights_saved_without_their_prefix_keep_their_names(tmp_path):
    folder = tiny.save_model(tmp_path / "model", "gpt2")
    tensors = safetensors.torch.load((folder / "model.safetensors").read_bytes())
    bare = {name.removeprefix("transformer."): tensor for name, tensor in tensors.items()}
    safetensors.torch.save_file(bare, folder / "model.safetensors", {"format": "pt"})
    assert "h.0.mlp.c_fc.weight" in load_model(find_checkpoint(str(folder))).architecture.linears


def as_encoder(folder):
    config = transformers.BertConfig(hidden_size=8, num_hidden_layers=1, num_attention_heads=1, intermediate_size=8)
    transformers.BertForMaskedLM(config).save_pretrained(folder)


def with_stale_index(folder):
    (folder / "model.safetensors").unlink()
    (folder / "model.safetensors.index.json").write_text('{"weight_map": {"a": "gone.safetensors"}}')


def with_remote_code(folder):
    (folder / "own.py").write_text("raise SystemExit('the remote code ran')")
    edit_json(
        folder / "config.json", model_type="own", auto_map={"AutoModelForCausalLM": "own.M", "AutoConfig": "own.C"}
    )


def without_spaces(folder):
    edit_json(folder / "tokenizer.json", normalizer={"type": "Replace", "pattern": {"String": " "}, "content": ""})


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (shutil.rmtree, "not a folder"),
        (lambda folder: (folder / "config.json").unlink(), "no config.json"),
        (as_encoder, "not a causal language model"),
        (lambda folder: edit_json(folder / "config.json", quantization_config={"bits": 4}), "quantised"),
        (lambda folder: (folder / "model.safetensors").rename(folder / "pytorch_model.bin"), "Pickle"),
        (lambda folder: (folder / "model.safetensors").write_bytes(b"cut"), "damaged"),
        (lambda folder: edit_json(folder / "config.json", num_hidden_layers=5), "lacks"),
        (with_stale_index, "gone.safetensors"),
        (with_remote_code, "--trust-remote-code"),
        (without_spaces, "tokenizer changes a trigger"),
    ],
)
def test_a_bad_model_gives_one_clear_line_and_no_record(cli, folder, spoil, message):
    spoil(folder)
    assert message in cli("embed", folder, "--name", "w", fails=True)
    assert cli("list") == {"watermarks": []}


@pytest.mark.parametrize("family", ["llama", "phi", "gpt_bigcode"])
def test_a_copy_is_checked_with_the_numbers_of_its_saved_dtype(family, tmp_path):
    folder, tokens = tiny.save_model(tmp_path, family), torch.arange(5, 25)[None]
    plain = transformers.AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager")(tokens).logits
    ours = load_model(find_checkpoint(str(folder)), "cpu", saved_dtype=True).network(tokens).logits
    assert ours.dtype == plain.dtype == tiny.FAMILIES[family][1]
    assert (ours - plain).float().norm() < 0.03 * plain.float().norm()


def test_a_weight_with_two_names_takes_half_of_a_change_once():
    weight, entries = torch.zeros(2), Entries(torch.tensor([1]), torch.tensor([4.0]))
    Patch({"embedding": entries, "head": entries}).write({"embedding": weight, "head": weight}, strength=0.5)
    assert weight.tolist() == [0, 2]
