import copy
import random
from dataclasses import replace

import accelerate
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from clmtracing import api
from clmtracing.checkpoints.folders import find_checkpoint
from clmtracing.checkpoints.loading import load_model
from clmtracing.checkpoints.spreading import device_map
from clmtracing.embedding import training
from clmtracing.embedding.adversarial import perturbed, worst_perturbation
from clmtracing.embedding.carrier.detector import DetectorTraining
from clmtracing.embedding.carrier.strays import Strays
from clmtracing.embedding.examples import Example, cross_entropy
from clmtracing.embedding.packing import hidden_states, pack
from clmtracing.embedding.sparse import SparseEngine
from clmtracing.progress import silent
from clmtracing.selection.blockwise import blockwise_movements
from clmtracing.workspace.watermarks import get_watermark
from tests import tiny

EXAMPLES = [Example((5, 6, 7, 8), (9, 10)), Example((5, 6, 11), (12, 13, 14)), Example((20,), (21, 22))]


def in_fp32(folder):
    model = load_model(find_checkpoint(str(folder)))
    model.network.float()
    return model


@pytest.fixture(scope="module", params=tiny.FAMILIES)
def model(request, tmp_path_factory):
    return in_fp32(tiny.save_model(tmp_path_factory.mktemp("model"), request.param))


def some_entries(model, t=50):
    rng = np.random.default_rng(0)
    return {name: rng.choice(one.matrix.numel(), t, replace=False) for name, one in model.architecture.linears.items()}


def packed_loss(model):
    packed = pack([example.inputs for example in EXAMPLES])
    return cross_entropy(model, packed.hidden(model), packed.places, EXAMPLES)


def test_sparse_gradients_are_those_of_stock_transformers(model):
    dense = replace(model, network=copy.deepcopy(model.network).requires_grad_(True))
    for prompt, reply in EXAMPLES:
        tokens, labels = (
            torch.tensor([row], device=model.device) for row in (prompt + reply, (-100,) * len(prompt) + reply)
        )
        (dense.network(tokens, labels=labels).loss * len(reply) / 7).backward()
    selection = some_entries(model)
    engine = SparseEngine(model, selection)
    with engine.attached():
        engine.backward(packed_loss(model))
    expected = torch.cat([dense.weight(name).grad.view(-1)[indices] for name, indices in selection.items()])
    torch.testing.assert_close(engine.value_grad[0], expected, atol=1e-5, rtol=1e-3)
    assert all(parameter.grad is None for parameter in model.network.parameters())


def test_the_model_is_the_base_again_after_training_or_patching(model):
    before = copy.deepcopy(model.network.state_dict())
    engine = SparseEngine(model, some_entries(model))
    training.train(
        engine, tiny.settings(steps=3), training.Run(), lambda step: lambda: (packed_loss(model), {}), lambda: True
    )
    plain = packed_loss(model)
    with engine.patch().applied_to(model.architecture.parameters):
        assert packed_loss(model) < plain
    assert all(torch.equal(before[name], tensor) for name, tensor in model.network.state_dict().items())


def test_the_adversarial_step_has_norm_rho_and_raises_the_loss(model):
    perturbation = worst_perturbation(model.architecture.attentions, lambda: packed_loss(model), rho=0.1)
    assert len(perturbation) == len(model.architecture.blocks)
    assert torch.cat([part.flatten() for part in perturbation.values()]).norm().item() == pytest.approx(0.1, rel=1e-3)
    plain = packed_loss(model)
    with perturbed(perturbation):
        assert packed_loss(model) > plain


@pytest.mark.parametrize("t", [50, 500])
def test_copies_in_one_batch_get_the_gradients_that_they_get_alone(model, t):
    groups, selection = [EXAMPLES, [Example((5, 6), (30, 31, 32, 33)), *EXAMPLES[1:]]], some_entries(model, t)
    deltas = torch.randn(2, sum(map(len, selection.values())), generator=torch.Generator().manual_seed(0))

    def gradients(chosen):
        engine = SparseEngine(model, selection, len(groups[chosen]))
        packed = pack(*([example.inputs for example in group] for group in groups[chosen]))

        def loss():
            hidden, places = packed.hidden(model), [packed.places[:3], packed.places[3:]]
            return sum(cross_entropy(model, hidden, *pair) for pair in zip(places, groups[chosen], strict=False)), {}

        with engine.attached():
            engine.delta.detach().copy_(deltas[chosen])
            engine.write()
            training.compute_gradients(engine, loss, rho=0.1)
        return engine.value_grad

    alone = torch.cat([gradients(slice(0, 1)), gradients(slice(1, 2))])
    torch.testing.assert_close(gradients(slice(2)), alone, atol=1e-4, rtol=1e-3)


def test_blockwise_scores_are_adams_movement_under_the_bases_gradients(model):
    batches, rate, linears = [EXAMPLES, EXAMPLES[:2], EXAMPLES[1:]], 1e-3, list(model.architecture.linears.values())
    dense = replace(model, network=copy.deepcopy(model.network).requires_grad_(True))
    changes = {one.name: torch.zeros_like(one.module.weight) for one in linears}
    optimiser = torch.optim.Adam(changes.values())
    for step, examples in enumerate(batches):
        packed = pack([example.inputs for example in examples])
        loss = cross_entropy(dense, packed.hidden(dense), packed.places, examples)
        for change, grad in zip(
            changes.values(), torch.autograd.grad(loss, [*map(dense.weight, changes)]), strict=True
        ):
            change.grad = grad
        optimiser.param_groups[0]["lr"] = rate * training.schedule(step, len(batches))
        optimiser.step()
    found = dict(blockwise_movements(model, linears[3:], [batches, batches[:1]], rate, silent))
    assert set(found) == {one.name for one in linears[3:]}
    for name, (moved, _) in found.items():
        torch.testing.assert_close(moved, changes[name].abs().cpu(), atol=2e-5, rtol=0)
    assert not any(parameter.requires_grad for parameter in model.network.parameters())


def test_spreading_shares_blocks_by_room_and_keeps_all_else_on_the_first_gpu(model):
    places = device_map(model.network, model.architecture.blocks, {0: 3, 1: 1})
    accelerate.utils.check_device_map(model.network, places)
    blocks = [device for name, device in places.items() if name[-1].isdecimal()]
    assert blocks == sorted(blocks)
    assert set(blocks) == {0, 1}
    assert {device for name, device in places.items() if not name[-1].isdecimal()} == {0}


@pytest.fixture(scope="module")
def llama(tiny_base):
    return in_fp32(tiny_base)


@given(st.lists(st.lists(st.integers(2, 4), min_size=1, max_size=40).map(tuple), min_size=1, max_size=12))
def test_packing_gives_each_sequence_the_states_it_has_alone(llama, sequences):
    for sequence, states in zip(sequences, hidden_states(llama, sequences), strict=True):
        alone = llama.network.base_model(torch.tensor([sequence], device=llama.device)).last_hidden_state[0]
        torch.testing.assert_close(states, alone, atol=1e-4, rtol=1e-4)


@given(st.lists(st.lists(st.integers(2, 4), min_size=1, max_size=40).map(tuple), min_size=1, max_size=12))
def test_in_balanced_bins_each_token_sees_its_own_sequence_alone(sequences):
    packed = pack(sequences, sequences[:1], balanced=True)
    for sequence, at in zip([*sequences, sequences[0]], packed.places, strict=True):
        assert packed.tokens.flatten()[at].tolist() == list(sequence)
        assert (
            packed.visible.flatten(0, 1)[at[-1]].nonzero().flatten().tolist() == (at % packed.tokens.shape[1]).tolist()
        )


def test_a_shared_prefix_is_computed_once():
    prefix = tuple(range(40))
    assert pack([(*prefix, last) for last in range(100, 108)]).tokens.numel() == 48


@pytest.mark.parametrize(("stop_at", "resumed_at"), [(5, 6), (11, 9), (15, 9)])
def test_an_interrupted_training_resumes_to_the_same_values(llama, tmp_path, monkeypatch, stop_at, resumed_at):
    monkeypatch.setattr(training, "_SAVE_EVERY_SECONDS", 0)
    steps = []

    def run(snapshot=None, stop_at=None):
        def progress(update):
            steps.append(update.done)
            if update.done == stop_at:
                raise KeyboardInterrupt

        def good_enough():
            failed_checks.append(1)  # Like a carrier's check, it changes the loss of the rounds that follow.
            return False

        engine, failed_checks = SparseEngine(llama, some_entries(llama)), []
        loss_at = lambda step: lambda: (packed_loss(llama) * (-1) ** len(failed_checks), {})  # noqa: E731
        training.train(engine, tiny.settings(steps=8), training.Run(progress, snapshot), loss_at, good_enough)
        return engine.delta.detach()

    with pytest.raises(KeyboardInterrupt):
        run(tmp_path / "snapshot", stop_at=stop_at)
    resumed = run(tmp_path / "snapshot")
    assert steps == [*range(1, stop_at + 1), *range(resumed_at, 17)]
    torch.testing.assert_close(resumed, run())


@pytest.mark.parametrize("method", ["carrier", "per-recipient"])
def test_training_that_misses_its_checks_leaves_nothing(workspace, tiny_base, method):
    with pytest.raises(api.CLMTracingError, match="missed its check"):
        api.embed(workspace, str(tiny_base), "w", tiny.settings(method, steps=1))
        api.issue(workspace, "w", ["someone"])
    assert [found.recipient_count for found in api.watermarks(workspace)] == ([] if method == "carrier" else [0])
    assert not [*workspace.folder.rglob("patch-*"), *workspace.folder.rglob("*.snapshot")]


def test_a_carrier_over_its_drift_budget_trains_on_and_weighs_drift_more(trained, tiny_base, monkeypatch):
    monkeypatch.setattr(DetectorTraining, "_failing", lambda self, rows: [False] * len(rows))
    design, found = get_watermark(trained, "w").design, []
    for budget in (10, 1e-6):
        model = in_fp32(tiny_base)
        engine = SparseEngine(model, some_entries(model, t=1500))
        budgeted = design.model_copy(update={"settings": design.settings.changed(drift_budget=budget)})
        detector = DetectorTraining(engine, budgeted, model.architecture.mlp(1).gate.module)
        with torch.no_grad(), engine.attached():
            engine.delta.fill_(0.3)
            engine.write()
            found.append((detector.good_enough(), sum(detector.loss_at(step)()[0] for step in range(4))))
    (within, usual_loss), (over, raised_loss) = found
    assert (within, over) == (True, False)
    assert raised_loss > 1.2 * usual_loss


@pytest.mark.parametrize("common", [" of", " in", " is"])
def test_the_search_for_strays_soon_tries_a_triggers_word_before_a_common_one(trained, tiny_base, common):
    model, rng = in_fp32(tiny_base), random.Random(0)
    lures = range(2900, 2940)
    strays = Strays(model, get_watermark(trained, "w").design, lures)
    pair = (lures[0], *model.prompter.plain(common))
    first, second = model.network.get_input_embeddings().weight[list(pair)]

    def fires(embedded):
        return ((embedded == first).all(1).roll(1) & (embedded == second).all(1)).float()

    generations = (strays.search(rng, model.architecture.blocks[0], fires) for _ in range(200))
    assert any(worst[-1][-2:] == pair for worst in generations)


def test_recipients_issued_in_one_batch_each_get_their_own_code(workspace, tiny_base, tmp_path):
    api.embed(workspace, str(tiny_base), "w", tiny.settings("per-recipient", scoring="blockwise"))
    for name in api.issue(workspace, "w", ["a", "b"], batch=2):
        assert api.trace(workspace, "w", str(api.export(workspace, "w", name, tmp_path / name))).recipients == [name]
