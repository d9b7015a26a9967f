"""The words of a code."""

import re

import torch
from torch import Tensor
from torch.nn.functional import normalize

from clmtracing.checkpoints.loading import Model
from clmtracing.embedding.carrier.directions import unembedding, whitener
from clmtracing.embedding.packing import hidden_states
from clmtracing.errors import ModelError
from clmtracing.watermark.codes import CodeSpace
from clmtracing.watermark.design import Design

# A token that begins a word, in byte-level BPE or in SentencePiece.
_WORD = re.compile("[Ġ▁]([a-z]{4,})")
_POOLS = 48
_SEEDS = 1200
_MAX_POOL_SIMILARITY = 0.4
_CLEAREST_SHARE = 0.8


def choose_alphabets(model: Model, design: Design, directions: Tensor) -> tuple[list[list[int]], int]:
    """For each position its tokens, up to twice as many as it needs; and how many alphabets there were to pick from.

    Each alphabet is a cluster of related words, so the last word said tells the model which position comes next. The
    clusters depend on the model alone and the key picks among them, which is what the ownership bound rests on.
    """
    length, size = design.settings.code_length, design.settings.alphabet_size
    words = _clear_words(model, directions)
    # About a third of the words can be pooled: the others are parts of one another, or lie between clusters.
    spared = min(2 * size, max(size, len(words) // (3 * length)))
    roomy = spared + size // 8
    pools = _clusters(model, words, roomy, max(_POOLS, length * 3 // 2)) if len(words) >= length * roomy else []
    if len(pools) < length:
        raise ModelError(
            f"The model's vocabulary has {len(pools)} usable groups of {size} whole words, and a code needs {length}: "
            "lower the alphabet size or the code length, or use `per-recipient`."
        )
    pools = _whole_words(model, pools, spared, max(length, len(pools) * 5 // 6))
    return design.key.rng("alphabets").sample(pools, length), len(pools)


def spell(model: Model, words: list[list[int]], pool_count: int) -> CodeSpace:
    alphabets = tuple(tuple(model.prompter.decode([token]).strip() for token in alphabet) for alphabet in words)
    for symbols in zip(*alphabets, strict=True):
        model.prompter.require_round_trip(" ".join(symbols), "a code")
    return CodeSpace(kind="words", alphabets=alphabets, pool_count=pool_count)


def _clear_words(model: Model, directions: Tensor) -> dict[int, str]:
    """The whole-word tokens whose direction beats every other token by the widest margin."""
    vocabulary = sorted(model.prompter.tokenizer.get_vocab().items(), key=lambda item: item[1])
    words = {
        token: found[1] for text, token in vocabulary if (found := _WORD.fullmatch(text)) and token < len(directions)
    }
    if not words:
        return {}
    rows = unembedding(model).to(model.network.dtype)
    tokens, margins = torch.tensor(list(words), device=model.device), []
    for some in tokens.split(512):
        logits = directions[some].to(rows.dtype) @ rows.T
        own = logits.gather(1, some[:, None])[:, 0]
        margins.append((own - logits.scatter_(1, some[:, None], -torch.inf).amax(1)).float())
    margin = torch.cat(margins)
    return {
        token: words[token] for token in tokens[margin > margin.quantile(1 - _CLEAREST_SHARE).clamp(min=0)].tolist()
    }


def _clusters(model: Model, words: dict[int, str], size: int, count: int) -> list[list[int]]:
    """Up to `count` tight groups of tokens that are unlike each other. No word is part of another."""
    tokens = list(words)
    points = model.network.get_input_embeddings().weight[tokens].float()
    points = normalize(points - points.mean(0), dim=1)
    # Without whitening, most clusters would lie along the same few directions.
    points = normalize(points @ whitener(points, shrinkage=0.3, power=0.5), dim=1)
    centres = points[:: max(1, len(points) // _SEEDS)]
    for _ in range(3):
        closeness, members = (centres @ points.T).topk(size)
        centres = normalize(points[members].mean(1), dim=1)

    pools: list[list[int]] = []
    used: list[str] = []
    apart = torch.ones(len(centres), dtype=torch.bool, device=model.device)
    for index in closeness[:, -1].argsort(descending=True, stable=True).tolist():
        if not apart[index]:
            continue
        pool = []
        for member in (points @ centres[index]).argsort(descending=True, stable=True).tolist():
            word = words[tokens[member]]
            if (
                not any(word in other or other in word for other in used)
                and model.prompter.plain(f" {word}")[-1] == tokens[member]
            ):
                pool.append(tokens[member])
                used.append(word)
                if len(pool) == size:
                    pools.append(pool)
                    break
        if len(pool) < size or len(pools) == count:
            break
        apart &= centres @ centres[index] < _MAX_POOL_SIMILARITY
    return pools


def _whole_words(model: Model, pools: list[list[int]], size: int, count: int) -> list[list[int]]:
    """Trim the pools of stems such as "recru", which the model expects more letters to follow."""
    vocabulary = model.prompter.tokenizer.get_vocab()
    endings = [token for text, token in vocabulary.items() if text.isascii() and text.isalpha() and text.islower()]
    opening = model.prompter.raw("Some words:")
    trimmed = []
    for pool, states in zip(pools, hidden_states(model, [(*opening, *pool) for pool in pools]), strict=True):
        unfinished = model.head(states[len(opening) :]).float().softmax(1)[:, endings].sum(1)
        kept, order = unfinished.topk(size, largest=False)
        trimmed.append((kept.mean().item(), [pool[index] for index in order.tolist()]))
    return [pool for _, pool in sorted(trimmed)[:count]]
