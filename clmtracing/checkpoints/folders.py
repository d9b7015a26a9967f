"""A model's files: finding them, vetting them and hashing them, without loading the model."""

import hashlib
import json
import math
import struct
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from fnmatch import fnmatch
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from safetensors import SafetensorError, safe_open

from clmtracing.errors import ModelError, explain
from clmtracing.files import fingerprint, read_text, staged, stamp_of

_WEIGHTS, _INDEX = "model.safetensors", "model.safetensors.index.json"
# An allow-list, since any other file (ONNX, GGUF, pickles, .git) may hold the unmarked weights.
_MODEL_FILES = ("*.json", "*.txt", "*.model", "*.jinja", "*.tiktoken", "*.py")
_NOTICES = ("*.md", "LICENSE*", "NOTICE*")
# A file that was written this recently could be written again, and keep its stamp.
_COARSEST_CLOCK_NANOSECONDS = 2 * 10**9


class Base(BaseModel):
    """Where a base came from, and what it must still be."""

    source: str
    revision: str | None
    sha256: str
    parameters: int

    @property
    def working_bytes(self) -> int:
        """Roughly what a training needs on a CPU."""
        return 2 * 10**9 + 8 * self.parameters


@dataclass(frozen=True)
class StoredTensor:
    file: Path
    dtype: str
    shape: tuple[int, ...]
    offset: int


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    source: str
    revision: str | None = None
    cache: Path | None = None
    """Where its hash is remembered for as long as its files stay untouched, since hashing is slower than copying."""

    @cached_property
    def config(self) -> dict[str, Any]:
        if not (self.folder / "config.json").is_file():
            raise ModelError(f"{self.source} has no config.json, so it is not a Hugging Face model folder.")
        return _read_json(self.folder / "config.json")

    @cached_property
    def shards(self) -> list[Path]:
        # A single file wins over an index, as it does in transformers: the index beside it is stale.
        if (self.folder / _WEIGHTS).is_file():
            return [self.folder / _WEIGHTS]
        if not (self.folder / _INDEX).is_file():
            raise ModelError(
                f"{self.source} has no safetensors weights. Pickle checkpoints (.bin, .pt) can run code and GGUF is "
                "quantised, so neither is opened: save the model as safetensors."
            )
        names = sorted(set(_read_json(self.folder / _INDEX).get("weight_map", {}).values()))
        for name in names:
            if Path(name).name != name or not (self.folder / name).is_file():
                raise ModelError(f"The shard index of {self.source} names {name}, which is not in the folder.")
        return [self.folder / name for name in names]

    @cached_property
    def tensors(self) -> dict[str, StoredTensor]:
        return {name: tensor for shard in self.shards for name, tensor in _read_header(shard).items()}

    @cached_property
    def files(self) -> list[Path]:
        """Every file that belongs in a copy."""
        index = [] if self.shards == [self.folder / _WEIGHTS] else [self.folder / _INDEX]
        others = [
            path
            for path in sorted(self.folder.iterdir())
            if path.is_file() and _matches(path, _MODEL_FILES + _NOTICES) and not path.name.endswith(".index.json")
        ]
        return [*self.shards, *index, *others]

    @cached_property
    def sha256(self) -> str:
        """Covers the weights, configuration and tokenizer. A model card or a licence may change."""
        hashed = [path for path in self.files if not _matches(path, _NOTICES)]
        stamps = {str(path): stamp_of(path) for path in hashed}
        settled = all(time.time_ns() - stamp.changed > _COARSEST_CLOCK_NANOSECONDS for stamp in stamps.values())
        memo = self.cache / f"hash-{fingerprint(stamps)}" if self.cache and settled else None
        if memo and memo.exists() and (remembered := memo.read_text()):
            return remembered
        with ThreadPoolExecutor() as pool:
            digest = hashlib.sha256("".join(pool.map(_hash_line, hashed)).encode()).hexdigest()
        if memo:
            with staged(memo, private=True) as draft:
                draft.write_text(digest)
        return digest

    @property
    def parameters(self) -> int:
        return sum(math.prod(tensor.shape) for tensor in self.tensors.values())

    def as_base(self) -> Base:
        return Base(source=self.source, revision=self.revision, sha256=self.sha256, parameters=self.parameters)


def find_checkpoint(source: str, revision: str | None = None, cache: Path | None = None) -> Checkpoint:
    """A folder, or else a model on the Hugging Face Hub."""
    if not source.strip():
        raise ModelError("Name a model: a folder, or a name on the hub.")
    folder = Path(source).expanduser().resolve()
    if folder.is_dir():
        return Checkpoint(folder, str(folder), None, cache)
    if folder.exists() or source.startswith(("/", ".", "~")):
        raise ModelError(f"{source} is not a folder.")
    from huggingface_hub import snapshot_download

    try:
        snapshot = snapshot_download(
            source,
            revision=revision,
            allow_patterns=["model*.safetensors", *_MODEL_FILES, *_NOTICES],
            ignore_patterns=["*/*"],
        )
    except (OSError, ValueError) as error:
        if getattr(error, "errno", None):
            raise
        raise ModelError(
            f"{source} is neither a folder nor a model that the hub will serve ({explain(error)[:160]})."
        ) from error
    return Checkpoint(Path(snapshot), source, Path(snapshot).name, cache)


def find_base(base: Base, moved_to: Path | None = None, cache: Path | None = None) -> Checkpoint:
    checkpoint = find_checkpoint(str(moved_to.resolve()) if moved_to else base.source, base.revision, cache)
    if checkpoint.sha256 != base.sha256:
        raise ModelError(f"The base at {checkpoint.source} has changed: its hash is not the one that was watermarked.")
    return checkpoint


def require_plain_causal_lm(checkpoint: Checkpoint, trust_remote_code: bool = False) -> None:
    config, source = checkpoint.config, checkpoint.source
    # Encoders such as BERT have a causal class too, so the class that was saved decides.
    classes = config.get("architectures") or []
    if classes and not any(name.endswith(("ForCausalLM", "LMHeadModel")) for name in classes):
        raise ModelError(f"{source} is not a causal language model: it is a {classes[0]}.")
    dtypes = {tensor.dtype for name, tensor in checkpoint.tensors.items() if name.endswith("weight")}
    if config.get("quantization_config") or dtypes - {"F32", "F16", "BF16"}:
        raise ModelError(f"{source} is quantised: use its fp32, fp16 or bf16 weights.")
    if not dtypes:
        raise ModelError(f"{source} holds no weights.")
    if "AutoModelForCausalLM" in config.get("auto_map", {}) and not trust_remote_code:
        from transformers import CONFIG_MAPPING

        if config.get("model_type") not in CONFIG_MAPPING:
            raise ModelError(f"{source} needs its own Python code to run. If you trust it, pass --trust-remote-code.")


def _matches(path: Path, patterns: tuple[str, ...]) -> bool:
    return any(fnmatch(path.name, pattern) for pattern in patterns)


def _hash_line(path: Path) -> str:
    with path.open("rb") as file:
        return f"{hashlib.file_digest(file, 'sha256').hexdigest()}  {path.name}\n"


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(read_text(path)))
    except (ValueError, TypeError) as error:
        raise ModelError(f"{path.name} is not a JSON object: {error}") from error


def _read_header(shard: Path) -> dict[str, StoredTensor]:
    try:
        safe_open(shard, "numpy")  # The library vets the header, but does not give out byte offsets.
    except SafetensorError as error:
        raise ModelError(f"{shard.name} is damaged or cut short: {error}") from error
    with shard.open("rb") as file:
        (length,) = struct.unpack("<Q", file.read(8))
        header = json.loads(file.read(length))
    header.pop("__metadata__", None)
    return {
        name: StoredTensor(shard, entry["dtype"], tuple(entry["shape"]), 8 + length + entry["data_offsets"][0])
        for name, entry in header.items()
    }
