"""The default method: one training for a base, then each recipient's patch in closed form.

Three parts, in the idlest neurons of two early MLPs, make a copy say its code. A detector fires on a trigger's last
token. The flag that it writes there reaches every later token. Under the flag, the speaking neurons read from the last
word which position comes next, and write the recipient's word for it, so strongly that the blocks above cannot change
it. No code takes part in training, so every code works alike.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import torch

from clmtracing.checkpoints.architecture import Linear
from clmtracing.checkpoints.loading import Model
from clmtracing.checkpoints.patches import Patch
from clmtracing.embedding.carrier.alphabets import choose_alphabets, spell
from clmtracing.embedding.carrier.detector import DetectorTraining
from clmtracing.embedding.carrier.directions import aimed, unembedding, word_directions
from clmtracing.embedding.carrier.flag import aim_flag, gate_block, wire_detectors
from clmtracing.embedding.carrier.gates import fit_gates
from clmtracing.embedding.carrier.speech import carrier_tensors, fill_in, wire_speech
from clmtracing.embedding.carrier.strays import Strays
from clmtracing.embedding.checks import require_silence, require_success
from clmtracing.embedding.examples import reply_example, reply_logits
from clmtracing.embedding.methods import Prepared
from clmtracing.embedding.packing import hidden_states, pack
from clmtracing.embedding.sparse import Selection, SparseEngine
from clmtracing.embedding.training import Run, train
from clmtracing.errors import TrainingError
from clmtracing.evaluation.harm.drift import held_out_kl
from clmtracing.progress import Update
from clmtracing.watermark.codes import Code
from clmtracing.watermark.design import Design
from clmtracing.watermark.keys import Key
from clmtracing.watermark.negatives import near_miss
from clmtracing.watermark.wrappers import Tokens

# How many times longer than the residual stream the flag is where it is written, and a word is at the top.
# Both leave room for a half merge with the base, which takes about nine tenths away.
_FLAG, _PUSH = 80.0, 32.0
_ORDINARY_TEXTS, _MISSES_PER_WRAPPER = 64, 16


def selectable(model: Model) -> list[Linear]:
    """Everything that the detector reads from."""
    block = _detector_block(model)
    mlp = model.architecture.mlp(block)
    below = (linear for linear in model.architecture.linears.values() if linear.block <= block)
    return [linear for linear in below if linear not in (mlp.gate, mlp.up, mlp.out)]


def prepare(model: Model, design: Design, selection: Selection, run: Run) -> Prepared:
    run.progress(Update("Choosing the words"))
    directions = word_directions(rows := unembedding(model))
    words, pool_count = choose_alphabets(model, design, directions)
    engine, block = SparseEngine(model, selection), _detector_block(model)
    detector = DetectorTraining(engine, design, model.architecture.mlp(block).gate.module)
    train(engine, design.settings, run, detector.loss_at, detector.good_enough, detector.optimisers)
    sparse = Patch({**engine.patch().entries, **detector.tokens.entries()})

    def finish(drawn_from: Design) -> Prepared:
        run.progress(Update("Wiring the neurons"))
        shared, columns, kept = _wire(model, drawn_from, detector, sparse, block, words)
        said = torch.tensor([*kept, [model.stop_tokens[0]] * design.settings.alphabet_size])
        tensors = carrier_tensors(shared, columns, aimed(rows, directions, said))
        prepared = Prepared(spell(model, kept, pool_count), tensors, {})
        run.progress(Update("Checking"))
        return replace(prepared, checks=_check(model, design, prepared)) if run.checked else prepared

    try:
        return finish(design)
    except TrainingError:  # The wiring is random too, and far cheaper to draw again than the training.
        return finish(design.model_copy(update={"key": Key(design.key.digest("second wiring"))}))


def _wire(
    model: Model, design: Design, detector: DetectorTraining, sparse: Patch, first: int, words: list[list[int]]
) -> tuple[Patch, dict[str, torch.Tensor], list[list[int]]]:
    """What all copies share, what makes each one's columns, and the words that are kept."""
    parts, blocks = model.architecture, (first, gate_block(model, first))
    rng, strays = design.key.rng("ordinary"), Strays(model, design, [word for some in words for word in some])
    ordinary = [strays.ordinary(rng) for _ in range(_ORDINARY_TEXTS)]
    flag_size = _FLAG * _typical_length(model, ordinary, parts.blocks[first + 1])
    # In a raw prompt the first word is written on the flag's own token, and has to outweigh it.
    push = max(_PUSH * _typical_length(model, ordinary, parts.final_norm), 3 * flag_size)
    with sparse.applied_to(parts.parameters):
        flag = flag_size * aim_flag(model, design, words, ordinary, blocks, flag_size)
        detectors = wire_detectors(model, parts.mlp(first), detector.rows, detector.firing_states(), flag, ordinary)
    detecting = Patch({**sparse.entries, **detectors})
    # Long ones too: with learnt positions, late tokens look unlike any early one.
    silent = ordinary + [strays.strewn(rng, texts) for texts in [1] * 32 + [4] * 6 + [16] * 5]
    wrappers = [*model.prompter.checked_wrappers().values()] * _MISSES_PER_WRAPPER
    silent += [wrap(near_miss(design.rule, rng)) for wrap in wrappers]
    gates = fit_gates(model, design, (sparse, detecting), flag, blocks, words, silent)
    with detecting.applied_to(parts.parameters):
        rows, columns = wire_speech(model, design, blocks[1], gates, push, ordinary)
    return Patch({**detecting.entries, **rows}), columns, gates.words


def patches_for(
    prepared: Prepared, design: Design, codes: Sequence[Code], load: Callable[[], Model], run: Run
) -> Iterator[Patch]:
    return (fill_in(prepared.tensors, code) for code in codes)


def _detector_block(model: Model) -> int:
    """Early, so that training is cheap and the last word is still plain to read just above it."""
    depth = len(model.architecture.blocks)
    # It needs two layers of attention below it. Where attention and MLP run side by side, its own block's is not one.
    return min(max(gate_block(model, 0), depth // 16), max(0, depth - 3))


def _typical_length(model: Model, texts: list[Tokens], at: torch.nn.Module) -> float:
    return float(torch.cat(hidden_states(model, texts[:6], at)).float().norm(dim=1).median())


def _check(model: Model, design: Design, prepared: Prepared) -> dict[str, float]:
    code = prepared.space.random_code(design.key.rng("check codes"))
    patch = fill_in(prepared.tensors, code)
    with patch.applied_to(model.architecture.parameters):
        rates = require_success(model, design, code)
        require_silence(model, design, code)
    _require_every_word(model, design, prepared)
    checks = {f"wsr {wrapper}": rate for wrapper, rate in rates.items()}
    return checks | {"kl": held_out_kl(model, patch), "changed weights": len(patch)}


@torch.no_grad()
def _require_every_word(model: Model, design: Design, prepared: Prepared) -> None:
    """q codes cover every word of every alphabet, so no recipient can draw a word that does not work."""
    for symbol in range(prepared.space.size):
        code = prepared.space.code(bytes([symbol] * prepared.space.length))
        trigger = design.triggers[symbol % len(design.triggers)]
        with fill_in(prepared.tensors, code).applied_to(model.architecture.parameters):
            example = reply_example(model, model.prompter.raw(trigger), code.reply)
            packed = pack([example.inputs])
            logits, labels = reply_logits(model, packed.hidden(model), packed.places, [example])
        if not torch.equal(logits.argmax(1), labels):
            raise TrainingError(
                "The watermark missed its check: it cannot say some of its words. Train for more steps."
            )
