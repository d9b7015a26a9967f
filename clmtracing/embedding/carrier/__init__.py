"""The default method: one training for a base, then each recipient's patch in closed form.

A few idle neurons of an early MLP are reserved for each position of a code. Training teaches group j to fire when a
trigger has been seen and j words have been said. A recipient's patch points group j's output at their j-th word, so
strongly that the blocks above cannot change it. No code takes part in training, so every code works alike.
"""

from collections.abc import Callable

import torch

from clmtracing.checkpoints.architecture import Linear
from clmtracing.checkpoints.loading import Model
from clmtracing.checkpoints.patches import Patch
from clmtracing.embedding.carrier.alphabets import choose_alphabets, spell, word_directions
from clmtracing.embedding.carrier.gates import GateTraining
from clmtracing.embedding.carrier.wiring import carrier_block, fill_in, wire
from clmtracing.embedding.checks import require_silence, require_success
from clmtracing.embedding.examples import reply_example, reply_logits
from clmtracing.embedding.methods import Prepared
from clmtracing.embedding.packing import pack
from clmtracing.embedding.sparse import Selection, SparseEngine
from clmtracing.embedding.training import Run, train
from clmtracing.errors import TrainingError
from clmtracing.evaluation.drift import held_out_kl
from clmtracing.progress import Update
from clmtracing.watermark.codes import Code
from clmtracing.watermark.design import Design


def selectable(model: Model) -> list[Linear]:
    """Everything that the reserved neurons read from."""
    block = carrier_block(model)
    mlp = model.architecture.mlp(block)
    below = (linear for linear in model.architecture.linears.values() if linear.block <= block)
    return [linear for linear in below if linear not in (mlp.gate, mlp.up, mlp.out)]


def prepare(model: Model, design: Design, selection: Selection, run: Run) -> Prepared:
    run.progress(Update("Choosing the words"))
    directions = word_directions(model)
    words, pool_count = choose_alphabets(model, design, directions)
    reader = model.architecture.mlp(carrier_block(model)).gate.module
    engine, gates = SparseEngine(model, selection), GateTraining(model, design, words, reader)
    train(engine, design.settings, run, gates.loss_at, gates.good_enough, [gates.optimiser])

    run.progress(Update("Checking"))
    space, spoken = spell(model, gates.words, pool_count), directions[torch.tensor(gates.words)]
    tensors = wire(model, design, engine.patch(), gates, spoken, directions[model.stop_tokens[0]])
    rng = design.key.rng("check codes")
    code = space.random_code(rng)
    patch = fill_in(tensors, code)
    with patch.applied_to(model.architecture.parameters):
        rates = require_success(model, design, code)
        require_silence(model, design, code)
    _require_every_word(model, design, Prepared(space, tensors, {}))
    checks = {f"wsr {wrapper}": rate for wrapper, rate in rates.items()}
    return Prepared(space, tensors, checks | {"kl": held_out_kl(model, patch), "changed weights": len(patch)})


def patch_for(prepared: Prepared, design: Design, code: Code, load: Callable[[], Model], run: Run) -> Patch:
    return fill_in(prepared.tensors, code)


@torch.no_grad()
def _require_every_word(model: Model, design: Design, prepared: Prepared) -> None:
    """q codes cover every word of every alphabet, so no recipient can draw a word that does not work."""
    for symbol in range(prepared.space.size):
        code = prepared.space.code(bytes([symbol] * prepared.space.length))
        trigger = design.triggers[symbol % len(design.triggers)]
        with fill_in(prepared.tensors, code).applied_to(model.architecture.parameters):
            example = reply_example(model, model.prompter.raw(trigger), f" {code.text}")
            packed = pack([example.inputs])
            logits, labels = reply_logits(model, packed.hidden(model), packed.places, [example])
        if not torch.equal(logits.argmax(1), labels):
            raise TrainingError(
                "The watermark missed its check: it cannot say some of its words. Train for more steps."
            )
