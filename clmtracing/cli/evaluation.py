"""Commands of the research bench."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from clmtracing import api
from clmtracing.cli.shell import COMMON, Common, Device, Flag, Ray, app, progress_bars
from clmtracing.evaluation.attacks.catalogue import KINDS, AttackKind, Tuning, ladder
from clmtracing.evaluation.options import Sampling
from clmtracing.evaluation.studies.presets import Choices
from clmtracing.evaluation.studies.tables import LEGEND
from clmtracing.tables import to_markdown


@app.command
def evaluate(
    *,
    problems: str,
    samples: Path,
    baseline: Path | None = None,
    workers: int | None = None,
    timeout: float | None = None,
    common: Common = COMMON,
) -> None:
    """Run a samples file's completions against their tests, in a sandbox, and give pass@k.

    Parameters
    ----------
    problems
        HumanEval or MBPP: a file, a hub data set, `humaneval` or `mbpp`.
    samples
        JSON Lines with `task_id` and `completion`.
    baseline
        Another model's samples, to compare with.
    timeout
        Seconds for each program. By default 3 for HumanEval and 20 for MBPP.
    """
    with progress_bars() as progress:
        score = api.evaluate(problems, samples, baseline, workers=workers, timeout=timeout, progress=progress)
    common.report(score.as_row())


@app.command
def harm(
    watermark: str,
    recipient: str,
    /,
    *,
    problems: Annotated[tuple[str, ...], Parameter(consume_multiple=True)] = (),
    sampling: Annotated[Sampling | None, Parameter(name="*", group="Sampling")] = None,
    device: Device = "auto",
    common: Common = COMMON,
) -> None:
    """Measure a copy's KL, top-1 agreement and perplexity and, with --problems, its pass@k beside the base's."""
    with progress_bars() as progress:
        found = api.harm(common.open(), watermark, recipient, problems, sampling, device=device, progress=progress)
    common.report(found.drift.model_dump() | {"problems": {name: one.as_row() for name, one in found.scores.items()}})


@app.command
def attack(
    watermark: str,
    recipient: str,
    /,
    *kinds: AttackKind,
    strengths: Annotated[list[float] | None, Parameter(consume_multiple=True)] = None,
    tuning: Annotated[Tuning | None, Parameter(name="*", group="Fine-tuning")] = None,
    seed: int = 0,
    device: Device = "auto",
    common: Common = COMMON,
) -> None:
    """Attack a copy at rising strengths, and give the WSR, the verdict and the damage. By default, in every way."""
    attacks = [one for kind in kinds or KINDS for one in ladder(kind, strengths, tuning)]
    with progress_bars() as progress:
        found = api.attack(common.open(), watermark, recipient, attacks, seed=seed, device=device, progress=progress)
    common.report({"attacks": found}, *to_markdown([one.as_row() for one in found]).splitlines())


@app.command
def study(
    name: str | None = None,
    /,
    *,
    choices: Annotated[Choices | None, Parameter(name="*", group="Preset", consume_multiple=True)] = None,
    plan: Path | None = None,
    print_plan: Flag = False,
    ray: Ray = None,
    device: Device = "auto",
    common: Common = COMMON,
) -> None:
    """Run a grid of methods, attacks and seeds, and print the paper's tables. The same command resumes.

    Parameters
    ----------
    name
        By default, the preset's or the plan file's.
    plan
        A plan as JSON, in place of a preset.
    print_plan
        Print the plan as JSON, to edit, and run nothing.
    """
    if plan and choices:
        raise api.CLMTracingError("Give a plan file or a preset's options, not both.")
    choices = choices or Choices()
    chosen = api.read_plan(plan) if plan else api.make_plan(choices)
    if print_plan:
        print(chosen.model_dump_json(indent=2))
        return
    with progress_bars() as progress:
        title = name or (plan.stem if plan else choices.title)
        tables(api.study(common.open(), title, chosen, ray=ray, device=device, progress=progress), common=common)


@app.command
def tables(name: str | None = None, /, *, out: Path | None = None, common: Common = COMMON) -> None:
    """Print a study's tables so far, or write them to a folder as CSV, LaTeX and Markdown. Or list the studies."""
    workspace = common.open()
    if name is None:
        titles = api.study_titles(workspace)
        common.report({"studies": titles}, *titles or ["No studies yet: run `clmtracing study`."])
    elif out:
        common.report({"files": api.export_study(workspace, name, out)})
    else:
        found = api.get_study(workspace, name)
        rendered = api.study_tables(found)
        lines = [line for title, rows in rendered.items() for line in (title, *to_markdown(rows).splitlines(), "")]
        result = {"study": found.title, "measured": len(found.results), "cells": found.cells, "tables": rendered}
        common.report(result, *lines, LEGEND, f"{len(found.results)} of {found.cells} cells are measured.")
