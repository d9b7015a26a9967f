"""CATER's Eq. 3: one form for each condition, which keeps the forms' overall shares and departs from the usual choice.

It minimises |Wc - Xc|^2 - a |W - X|^2 over binary X, where W is P(form | condition) and c is P(condition). With one
form for each condition, the second term is linear in X.
"""

import numpy as np

# The solver's tolerances are absolute, so shares are put to it as percentages.
_PERCENT = 100
# It stops after this many nodes with no gain. With no distinct term the problem is subset-sum, and could take hours.
_MOST_NODES = 3000


def visibility(counts: np.ndarray, choice: np.ndarray) -> float:
    """Eq. 2, |Wc - Xc|^2. `counts` are (conditions, forms), and `choice` is each condition's form."""
    shift = np.bincount(choice, counts.sum(1), counts.shape[1]) - counts.sum(0)
    return float(np.square(shift / counts.sum()).sum())


def solve(counts: np.ndarray, distinct: float, tilt: np.ndarray | float = 0.0) -> np.ndarray:
    """Each condition's form. `tilt` is a further cost on each choice."""
    from pyscipopt import SCIP_PARAMSETTING, Model, quicksum

    totals, problem = counts.sum(1), Model()
    problem.hideOutput()
    # On problems this small, these cost more than they save.
    for switch in (problem.setPresolve, problem.setHeuristics, problem.setSeparating):
        switch(SCIP_PARAMSETTING.OFF)
    problem.setParams({"limits/stallnodes": _MOST_NODES, "misc/catchctrlc": False})
    costs = _PERCENT**2 * (2 * distinct / len(counts) * counts / totals[:, None] + tilt)
    chosen = [[problem.addVar(vtype="B", obj=cost) for cost in row] for row in costs]
    for row in chosen:
        problem.addCons(quicksum(row) == 1)
    for column, usual in zip(zip(*chosen, strict=True), counts.sum(0), strict=True):
        shift, square = problem.addVar(lb=-_PERCENT, ub=_PERCENT), problem.addVar(obj=1)
        marked = quicksum(float(total) * one for total, one in zip(totals, column, strict=True))
        problem.addCons(shift == (marked - float(usual)) * float(_PERCENT / totals.sum()))
        problem.addCons(shift * shift <= square)
    problem.optimize()
    choice: np.ndarray = np.array([[problem.getVal(one) for one in row] for row in chosen]).argmax(1)
    return choice
