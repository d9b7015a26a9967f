import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from clmtracing import api
from clmtracing.selection.scores import Relevance, Scores, TensorScores
from clmtracing.selection.strategies import select
from clmtracing.watermark.keys import Key
from tests import tiny


def scores_of(watermark, performance, max_t=20):
    relevance = Relevance.summarise(watermark, performance, max_t)
    return Scores({"w": TensorScores(0, "mlp", watermark.shape, relevance)}, max_t)


def chosen(scores, **settings):
    return select(scores, api.Settings(**settings), Key(b""))["w"]


@given(
    seed=st.integers(0, 1000),
    correlation=st.sampled_from([-1, 0, 1]),
    alpha=st.sampled_from([0, 1e-6, 1, 50]),
    beta=st.sampled_from([1e-5, 1, 1e6]),
    t=st.integers(1, 20),
    strategy=st.sampled_from(["srw", "scale-free"]),
)
def test_what_is_kept_reselects_as_the_whole_matrix_would(seed, correlation, alpha, beta, t, strategy):
    watermark, noise = np.random.default_rng(seed).random((2, 60, 70)) * 1e-3
    performance = np.abs(noise + correlation * watermark)
    scale = (watermark.mean(), performance.mean()) if strategy == "scale-free" else (1, 1)
    equation_3 = alpha * scale[0] / watermark + beta * performance / scale[1]
    kept = chosen(scores_of(watermark, performance), selection=strategy, alpha=alpha, beta=beta, t=t)
    assert sorted(kept) == sorted(np.argsort(equation_3.ravel())[:t])


def test_beta_matters_only_in_the_scale_free_variant():
    scores = scores_of(*np.random.default_rng(0).random((2, 200, 200)) * 1e-3)
    assert len(scores.tensors["w"].relevance.indices) < 400
    shared = {
        strategy: len(np.intersect1d(*(chosen(scores, selection=strategy, t=20, beta=beta) for beta in (0, 1))))
        for strategy in ("srw", "scale-free")
    }
    assert shared["srw"] == 20
    assert shared["scale-free"] < 10


def test_a_t_beyond_what_was_kept_is_refused():
    with pytest.raises(api.CLMTracingError, match="up to t = 20"):
        chosen(scores_of(*np.ones((2, 9, 9))), t=21)


def test_a_draft_is_scored_once_and_trains_the_last_selection(workspace, tiny_base):
    stages = []
    for name in ("first", "second"):
        api.create(workspace, str(tiny_base), name, tiny.settings("per-recipient"))
        api.score(workspace, name, progress=lambda update: stages.append((update.stage, update.done)))
    assert (stages.count(("Scoring S_p", 0)), stages.count(("Scoring S_w", 0))) == (1, 2)

    summary = api.reselect(workspace, "first", selection="emmark", t=7)
    assert summary.entries == 7 * 7 * 4
    assert set(summary.overlap) == {"srw", "scale-free", "random"}
    assert api.train(workspace, "first").settings.t == 7
    api.reselect(workspace, "first", t=9)
    assert api.show(workspace, "first").settings.t == 7
