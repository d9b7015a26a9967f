"""The direction in the residual stream that makes the model say a token."""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from clmtracing.checkpoints.loading import Model

_ROUNDS, _RIVALS, _STEP, _SHARPNESS = 6, 32, 0.25, 30.0


def word_directions(rows: Tensor) -> Tensor:
    """(vocabulary, hidden) unit vectors: each token's unembedding, whitened so that it lifts few others."""
    return normalize(rows @ whitener(rows, shrinkage=0.3, power=1.0), dim=1)


def aimed(rows: Tensor, directions: Tensor, tokens: Tensor) -> Tensor:
    """The tokens' directions, turned away from their nearest rivals, at lengths that lift each one's logit alike."""
    distinct, places = tokens.flatten().to(rows.device).unique(return_inverse=True)
    turned = torch.cat([_turned(rows, some, directions[some]) for some in distinct.split(256)])
    lifts = (rows[distinct] * turned).sum(1, keepdim=True)
    return (turned * (lifts.median() / lifts).clamp(0.5, 2))[places].view(*tokens.shape, -1)


def _turned(rows: Tensor, tokens: Tensor, directions: Tensor) -> Tensor:
    """A copy's columns hold a direction only roughly. A lead over a rival counts in units of what that error moves."""
    own = rows[tokens]
    gaps = torch.cdist(own, rows).clamp(min=1e-6)
    for _ in range(_ROUNDS):
        leads = ((own * directions).sum(1, keepdim=True) - directions @ rows.T) / gaps
        leads, rivals = leads.scatter_(1, tokens[:, None], torch.inf).topk(_RIVALS, largest=False)
        away = normalize(own[:, None] - rows[rivals], dim=2) * (-_SHARPNESS * leads).softmax(1)[..., None]
        directions = normalize(directions + _STEP * away.sum(1), dim=1)
    return directions


def unembedding(model: Model) -> Tensor:
    """The head's rows as they read the residual stream, less their mean."""
    norm = model.architecture.final_norm
    gain = getattr(norm, "weight", None)
    rows = model.head.weight.float() * (1.0 if gain is None else gain.float())
    rows = rows - rows.mean(0)
    return rows - rows.mean(1, keepdim=True) if isinstance(norm, nn.LayerNorm) else rows


def whitener(rows: Tensor, shrinkage: float, power: float) -> Tensor:
    """(M + shrinkage * mean eigenvalue) ^ -power, for the rows' second moment M."""
    values, vectors = torch.linalg.eigh((rows.T @ rows / len(rows)).cpu().double())
    matrix: Tensor = vectors * (values + shrinkage * values.mean()) ** -power @ vectors.T
    return matrix.to(rows.dtype).to(rows.device)
