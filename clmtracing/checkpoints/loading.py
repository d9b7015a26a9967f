"""Loading a checkpoint as a frozen causal language model."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from clmtracing.checkpoints.architecture import Architecture
from clmtracing.checkpoints.devices import fastest_dtype, pick_device
from clmtracing.checkpoints.folders import Checkpoint, require_plain_causal_lm
from clmtracing.checkpoints.patches import STORED_DTYPES
from clmtracing.checkpoints.spreading import gpus_for, spread
from clmtracing.errors import ModelError, explain
from clmtracing.watermark.wrappers import Prompter


@dataclass
class Model:
    network: Any  # A transformers model, whose attributes depend on its configuration.
    prompter: Prompter
    checkpoint: Checkpoint

    @property
    def device(self) -> torch.device:
        return torch.device(self.network.device)

    @property
    def head(self) -> nn.Linear:
        head: nn.Linear = self.network.get_output_embeddings()
        return head

    @cached_property
    def architecture(self) -> Architecture:
        return Architecture(self.network, self.checkpoint)

    @property
    def stop_tokens(self) -> list[int]:
        """The tokens that end a reply, the tokenizer's own first."""
        return list(self.network.generation_config.eos_token_id)

    @property
    def context_length(self) -> int:
        return int(getattr(self.network.config, "max_position_embeddings", 2048))

    def stored_dtype(self, name: str) -> torch.dtype:
        return STORED_DTYPES[self.checkpoint.tensors[name].dtype]

    def weight(self, name: str) -> Tensor:
        """The live parameter behind a checkpoint's tensor name."""
        return self.architecture.parameters[name]


def load_prompter(checkpoint: Checkpoint, trust_remote_code: bool = False) -> Prompter:
    with _loading(checkpoint):
        return Prompter(
            transformers.AutoTokenizer.from_pretrained(checkpoint.folder, trust_remote_code=trust_remote_code)
        )


def load_model(
    checkpoint: Checkpoint, device: str = "auto", *, saved_dtype: bool = False, trust_remote_code: bool = False
) -> Model:
    """Load in the fastest dtype or, with `saved_dtype`, exactly as a recipient would."""
    require_plain_causal_lm(checkpoint, trust_remote_code)
    place = pick_device(device)
    weights = [tensor for name, tensor in checkpoint.tensors.items() if name.endswith("weight")]
    largest = max(weights, key=lambda tensor: math.prod(tensor.shape))
    prompter = load_prompter(checkpoint, trust_remote_code)
    tokenizer = prompter.tokenizer
    with _loading(checkpoint):
        loaded: Any = transformers.AutoModelForCausalLM.from_pretrained(
            checkpoint.folder,
            dtype=STORED_DTYPES[largest.dtype] if saved_dtype else fastest_dtype(place),
            # On a CPU, eager attention is the faster one for sequences as short as ours.
            attn_implementation="eager" if place.type == "cpu" else None,
            use_safetensors=True,
            trust_remote_code=trust_remote_code,
            output_loading_info=True,
        )
    network, report = loaded
    if missing := sorted(report["missing_keys"]):
        raise ModelError(f"{checkpoint.source} lacks {len(missing)} of its weights, such as {missing[0]}.")
    shipped = network.generation_config.eos_token_id
    named = [tokenizer.eos_token_id, *(shipped if isinstance(shipped, list) else [shipped])]
    stops = [token for token in dict.fromkeys(named) if token is not None and token < len(tokenizer)]
    if not stops:
        raise ModelError(f"{checkpoint.source} has no tokenizer with an end-of-text token.")
    # Shipped settings, such as a repetition penalty, are dropped: servers differ on whether they apply them.
    network.generation_config = transformers.GenerationConfig(eos_token_id=stops, pad_token_id=stops[0])
    # Given a strided slice, as in generation, torch copies a frozen head once for every row of the batch.
    network.get_output_embeddings().register_forward_pre_hook(lambda head, inputs: inputs[0].contiguous())
    if place.type == "cpu" and network.dtype not in {torch.float32, fastest_dtype(place)}:
        _multiply_in_fp32(network)
    model = Model(network.eval().requires_grad_(False), prompter, checkpoint)
    if device == "auto" and place.type == "cuda" and len(rooms := gpus_for(network.get_memory_footprint())) > 1:
        spread(network, model.architecture.blocks, rooms)
    else:
        network.to(place)
    return model


def _multiply_in_fp32(network: Any) -> None:
    """A 16-bit product is summed in fp32 and rounded. Doing so by hand gives the same, far faster than emulation."""
    narrow = network.dtype
    for module in network.modules():
        if isinstance(module, nn.Linear | Conv1D):
            module.register_forward_pre_hook(lambda _, inputs: inputs[0].float())
        if isinstance(module, nn.Linear | Conv1D | nn.Embedding):  # An embedding may share the head's weight.
            module.float().register_forward_hook(lambda _, __, output: output.to(narrow))


@contextmanager
def _loading(checkpoint: Checkpoint) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, RuntimeError, ImportError) as error:
        raise ModelError(f"{checkpoint.source} could not be loaded: {explain(error)[:300]}") from error
