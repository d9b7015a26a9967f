"""CATER's Eq. 3: one form for each condition, which keeps the forms' overall shares and departs from the usual choice.

It minimises |Wc - Xc|^2 - a |W - X|^2 over binary X, where W is P(form | condition) and c is P(condition). The second
term is linear in X. HiGHS takes no quadratic term, so each square in the first is bounded below by its tangents, and a
tangent is added at each solution until the bound is tight there, which makes that solution the optimum.
"""

import numpy as np

_FIRST_TANGENTS = np.concatenate([(steps := np.geomspace(2e-3, 0.5, 12)), -steps])
# The solver's tolerances are absolute, and the objective is small.
_SCALE = 1e4
# With no distinct term the problem is subset-sum, which no solver finishes for many conditions.
_MOST_NODES, _MOST_ROUNDS = 5000, 20


def visibility(counts: np.ndarray, choice: np.ndarray) -> float:
    """Eq. 2, |Wc - Xc|^2. `counts` are (conditions, forms), and `choice` is each condition's form."""
    return float(np.square(_shift(counts, choice)).sum())


def solve(counts: np.ndarray, distinct: float, tilt: np.ndarray | None = None) -> np.ndarray:
    """Each condition's form. `tilt` is a random cost on each choice; with one, the first tangents are close enough."""
    from scipy.optimize import Bounds, LinearConstraint, milp

    (conditions, forms), totals = counts.shape, counts.sum(1)
    costs = 2 * distinct / conditions * counts / totals[:, None] + (0 if tilt is None else tilt)
    one_each = LinearConstraint(np.pad(np.kron(np.eye(conditions), np.ones(forms)), ((0, 0), (0, forms))), 1, 1)
    shares, usual = np.kron(totals / totals.sum(), np.eye(forms)), counts.sum(0) / totals.sum()
    is_choice = np.arange(counts.size + forms) < counts.size  # The other variables bound the squares.
    tangents = np.outer(_FIRST_TANGENTS, np.ones(forms))
    for _ in range(_MOST_ROUNDS):
        below = LinearConstraint(
            np.vstack([np.hstack([-2 * _SCALE * at[:, None] * shares, np.eye(forms)]) for at in tangents]),
            lb=-_SCALE * (2 * tangents * usual + tangents**2).ravel(),
        )
        solution = milp(
            np.concatenate([_SCALE * costs.ravel(), np.ones(forms)]),
            integrality=is_choice,
            bounds=Bounds(0, np.where(is_choice, 1, np.inf)),
            constraints=[one_each, below],
            options={"mip_rel_gap": 0, "node_limit": _MOST_NODES},
        ).x
        choice: np.ndarray = solution[is_choice].reshape(counts.shape).argmax(1)
        if tilt is not None or _SCALE * visibility(counts, choice) < solution[~is_choice].sum() + 1e-5:
            break
        tangents = np.vstack([tangents, _shift(counts, choice)])
    return choice


def _shift(counts: np.ndarray, choice: np.ndarray) -> np.ndarray:
    shift: np.ndarray = (np.bincount(choice, counts.sum(1), counts.shape[1]) - counts.sum(0)) / counts.sum()
    return shift
