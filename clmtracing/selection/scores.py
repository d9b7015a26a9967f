"""What is kept of S_w and S_p: enough to reselect exactly and to draw them, at a size that ignores the model's."""

import json
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Self

import numpy as np
import safetensors.numpy
from safetensors import safe_open

from clmtracing.settings import Strategy

GRID = 32
_SAMPLE = 64


@dataclass(frozen=True)
class Relevance:
    """One tensor's S_w and S_p. Arrays of scores are (2, ...): S_w, then S_p."""

    indices: np.ndarray  # (candidates,) every entry that some alpha, beta and t could choose
    scores: np.ndarray  # (2, candidates)
    means: np.ndarray  # (2,) over the whole tensor
    grid: np.ndarray  # (2, GRID, GRID) means over equal tiles
    sample: np.ndarray  # (2, _SAMPLE) entries drawn at random

    @classmethod
    def summarise(cls, watermark: np.ndarray, performance: np.ndarray, max_t: int) -> Self:
        indices = contenders(watermark.ravel(), performance.ravel(), max_t)
        drawn = np.random.default_rng(0).integers(watermark.size, size=_SAMPLE)
        both = (watermark, performance)
        return cls(
            indices=indices,
            scores=np.stack([scores.ravel()[indices] for scores in both]),
            means=np.array([scores.mean() for scores in both]),
            grid=np.stack([_pool(scores) for scores in both]),
            sample=np.stack([scores.ravel()[drawn] for scores in both]),
        )


@dataclass(frozen=True)
class TensorScores:
    block: int
    role: str
    shape: tuple[int, int]
    relevance: Relevance | None = None
    emmark_ranking: np.ndarray | None = None

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1]


@dataclass(frozen=True)
class Scores:
    tensors: dict[str, TensorScores]
    max_t: int

    @property
    def strategies(self) -> list[Strategy]:
        """Those that can select from these scores."""
        first = next(iter(self.tensors.values()))
        usable: list[Strategy] = ["scale-free", "srw", "random"] if first.relevance else ["random"]
        return usable if first.emmark_ranking is None else [*usable, "emmark"]

    def to_bytes(self) -> bytes:
        arrays: dict[str, np.ndarray] = {}
        for name, tensor in self.tensors.items():
            if tensor.relevance:
                arrays |= {f"{name}/{part}": array for part, array in vars(tensor.relevance).items()}
            if tensor.emmark_ranking is not None:
                arrays[f"{name}/emmark"] = tensor.emmark_ranking
        layout = [(name, tensor.block, tensor.role, tensor.shape) for name, tensor in self.tensors.items()]
        return safetensors.numpy.save(
            {name: np.ascontiguousarray(array) for name, array in arrays.items()},
            {"layout": json.dumps(layout), "max_t": str(self.max_t)},
        )

    @classmethod
    def load(cls, path: Path) -> Self:
        metadata, arrays = safe_open(path, "numpy").metadata(), safetensors.numpy.load_file(path)
        tensors = {}
        for name, block, role, (rows, columns) in json.loads(metadata["layout"]):
            parts = [arrays[key] for part in fields(Relevance) if (key := f"{name}/{part.name}") in arrays]
            relevance = Relevance(*parts) if parts else None
            tensors[name] = TensorScores(block, role, (rows, columns), relevance, arrays.get(f"{name}/emmark"))
        return cls(tensors, int(metadata["max_t"]))


def contenders(watermark: np.ndarray, performance: np.ndarray, max_t: int) -> np.ndarray:
    """Drop the entries that `max_t` others beat on both scores, since no weighting can put those in the top t."""
    waiting, kept = np.arange(len(watermark)), np.zeros(0, dtype=np.int64)
    while len(waiting) > 2 * max_t:
        order = np.argpartition(-watermark[waiting], 2 * max_t)
        kept = np.concatenate([kept, waiting[order[: 2 * max_t]]])
        limit = np.partition(performance[kept], max_t - 1)[max_t - 1]
        waiting = waiting[order[2 * max_t :]]
        waiting = waiting[performance[waiting] < limit]
    return np.sort(np.concatenate([kept, waiting]))


def tile_edges(length: int) -> np.ndarray:
    return np.linspace(0, length, min(GRID, length) + 1).astype(int)


def _pool(matrix: np.ndarray) -> np.ndarray:
    rows, columns = (tile_edges(length) for length in matrix.shape)
    sums = np.add.reduceat(np.add.reduceat(matrix, columns[:-1], axis=1), rows[:-1], axis=0)
    pooled: np.ndarray = (sums / np.outer(np.diff(rows), np.diff(columns))).astype(np.float32)
    return pooled
