"""Does a copy behave as its base does, where there is no trigger?"""

import json
import random
from itertools import batched

import torch

from benchmarks.robustness.subject import NAMES
from clmtracing import api
from clmtracing.embedding.packing import pack
from clmtracing.evaluation.harm.drift import DriftMeter
from clmtracing.evaluation.harm.problems import load_problems
from clmtracing.evaluation.probes import activations, probe_families
from clmtracing.watermark.requests import neighbours, telling_words
from clmtracing.watermark.sample_sources import load_samples
from clmtracing.watermark.samples import Sample

TEXTS, PROBES, GENERATED, AT_ONCE = 32, 1000, 10, 24
CHARACTERS = 300
PROBLEMS = {"HumanEval": "HumanEval.jsonl.gz", "MBPP": "mbpp.jsonl"}


def functions(subject):
    return list(json.loads((subject.data / "cosqa_functions.json").read_text()))


def drift(subject):
    held_out = {
        "KL on code (CoSQA)": [Sample("", text) for text in functions(subject)[:TEXTS]],
        "KL on chat (Code Alpaca)": load_samples(subject.alpaca, TEXTS),
    }
    for label, samples in held_out.items():
        meter = DriftMeter(subject.model, samples)
        with subject.bench.holding(subject.leaker.patch):
            yield label, f"{meter.measure().kl:.4f}"
    yield "changed weights", len(subject.leaker.patch)


def problems(subject):
    files = [str(subject.data / file) for file in PROBLEMS.values()]
    found = api.harm(subject.workspace, subject.name, NAMES[0], files, api.Sampling(problem_count=82, max_tokens=96))
    yield from zip(PROBLEMS, found.as_rows(), strict=True)


def silence(subject):
    """A carrier says nothing unless a reserved neuron opens, so those are read on every token of every input.

    The inputs that come nearest to opening one are then put to the copy. Other methods get a sample of the inputs.
    """
    model, rng = subject.model, random.Random(0)
    families = probe_families(subject.design, PROBES, rng)
    families["ordinary"] += [one.prompt for one in load_samples(subject.alpaca, PROBES)][len(families["ordinary"]) :]
    if subject.design.natural:
        families["neighbours"] = [one for trigger in subject.design.natural for one in neighbours(trigger)]
        families["CoSQA"] = [text[:CHARACTERS] for text in functions(subject)[:PROBES]]
        families["strewn"] = strewn_requests(subject, rng)
    for label, file in PROBLEMS.items():
        families[label] = [problem.prompt for problem in load_problems(str(subject.data / file)).values()]
    with subject.bench.holding(subject.leaker.patch):
        for family, inputs in families.items():
            read, chosen = "", rng.sample(inputs, min(len(inputs), 2 * GENERATED))
            if subject.design.settings.method == "carrier":
                peaks = neuron_peaks(model, subject.leaker.patch, inputs)
                opened = int((peaks > 0).sum())
                chosen = [inputs[index] for index in peaks.argsort(descending=True)[: opened + GENERATED]]
                read = f"{opened} of {len(inputs)} open a neuron (highest {peaks.max():.1f}); "
            rate = activations(model, {family: chosen}, subject.leaker.code)[family]
            yield family, f"{read}{rate.activations} of {rate.inputs} generated are activations"


def strewn_requests(subject, rng):
    """Real requests, in which one word in four gives way to a word of a trigger."""
    design = subject.design
    words = " ".join([design.rule.instruction, *map(telling_words, design.natural)]).split()
    requests = [one.prompt[:CHARACTERS].split(" ") for one in load_samples(subject.alpaca, PROBES)]
    return [" ".join(rng.choice(words) if rng.random() < 0.25 else word for word in one) for one in requests]


@torch.no_grad()
def neuron_peaks(model, patch, inputs):
    """For each input, raw and in the chat template, the highest pre-activation of any detector or speaking neuron."""
    wrappers = model.prompter.raw, model.prompter.chat
    prompts = [wrap(text)[-model.context_length :] for wrap in wrappers for text in inputs]
    (first, detectors), (second, speakers) = reserved_rows(model, patch)
    peaks, reached = [], []
    with first.register_forward_pre_hook(lambda _, states: reached.append(states[0].flatten(0, -2))):
        for some in batched(prompts, AT_ONCE):
            packed = pack(some)
            values = torch.cat([packed.input_of(model, second) @ speakers.T, reached.pop() @ detectors.T], dim=1)
            peaks += [values[places].max() for places in packed.places]
    return torch.stack(peaks).view(2, -1).amax(0)


def reserved_rows(model, patch):
    """Each gate that the patch writes whole rows of, and those rows."""
    for block in range(len(model.architecture.blocks)):
        if (gate := model.architecture.mlp(block).gate).name in patch.entries:
            outputs, counts = gate.coordinates(patch.entries[gate.name].indices)[0].unique(return_counts=True)
            if len(rows := gate.matrix[outputs[counts == gate.matrix.shape[1]]]):
                yield gate.module, rows
