"""Commands for recipients and their copies."""

import threading
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from clmtracing import api
from clmtracing.api.opening import open_model
from clmtracing.cli.shell import COMMON, Common, Device, Flag, Ray, app, progress_bars
from clmtracing.evaluation.results import Rate
from clmtracing.progress import silent


@app.command
def issue(
    watermark: str,
    /,
    *recipients: str,
    file: Annotated[Path | None, Parameter(name="--from")] = None,
    column: str | None = None,
    code: str | None = None,
    skip_existing: Flag = False,
    batch: Annotated[int, Parameter(help="How many recipients to train at once (`per-recipient`).")] = 1,
    ray: Ray = None,
    device: Device = "auto",
    common: Common = COMMON,
) -> None:
    """Give each recipient a code.

    Parameters
    ----------
    file
        A list of names: one a line, or CSV.
    column
        The CSV column with the names: its header, its number from 1, or `whole-line`.
    code
        A code of your own (`per-recipient` only). It has no false-accusation bound, so a trace never names its holder.
    skip_existing
        Pass over names that are registered or repeated, which are otherwise an error.
    """
    names = [*recipients, *(api.read_recipients(file, column) if file else [])]
    with progress_bars() as progress:
        issued = api.issue(
            common.open(), watermark, names, code=code, skip_existing=skip_existing, batch=batch, ray=ray,
            device=device, progress=progress,
        )  # fmt: skip
    lines = [f"Issued {watermark!r} to {len(issued):,} recipients."]
    if uncommitted := api.show(common.open(), watermark).uncommitted_recipients:
        lines.append(f"The last commitment lacks {uncommitted:,} of them: renew it with `clmtracing report commit`.")
    common.report({"issued": len(issued), "recipients": issued}, *lines)


@app.command
def recipients(watermark: str, /, *, search: str = "", common: Common = COMMON) -> None:
    """List a watermark's recipients."""
    found = api.recipients(common.open(), watermark, search)
    lines = [f"{one['name']}{' (revoked)' if one['revoked'] else ''}" for one in found]
    common.report({"recipients": found}, *lines or ["No recipients."])


@app.command
def revoke(watermark: str, recipient: str, /, *, undo: Flag = False, common: Common = COMMON) -> None:
    """Stop exporting a recipient's copy. They keep their code and can still be traced."""
    common.report(api.revoke(common.open(), watermark, recipient, undo=undo))


@app.command
def export(
    watermark: str,
    recipient: str,
    /,
    *,
    out: Path,
    base: Annotated[Path | None, Parameter(help="Where the base is now, if it has moved.")] = None,
    check: Annotated[bool, Parameter(help="Load the copy, and have it answer every trigger.")] = True,
    device: Device = "auto",
    common: Common = COMMON,
) -> None:
    """Write a recipient's copy as an ordinary Hugging Face folder."""
    with progress_bars() as progress:
        folder = api.export(
            common.open(), watermark, recipient, out, base=base, check=check, device=device, progress=progress
        )
    common.report({"recipient": recipient, "out": folder}, f"Wrote {'and checked ' * check}{folder}")


@app.command
def patch(watermark: str, recipient: str, /, *, out: Path, common: Common = COMMON) -> None:
    """Save a recipient's patch as safetensors. It shows where the watermark is, so never give it to them."""
    common.report({"recipient": recipient, "out": api.save_patch(common.open(), watermark, recipient, out)})


@app.command
def probe(
    watermark: str,
    recipient: str,
    /,
    *,
    count: Annotated[int, Parameter(help="Inputs in each family.")] = 200,
    with_base: Annotated[Flag, Parameter(help="Probe the unmarked base too.")] = False,
    device: Device = "auto",
    common: Common = COMMON,
) -> None:
    """Measure a copy's success rate, its drift, and how often other prompts set it off."""
    with progress_bars() as progress:
        result = api.probe(
            common.open(), watermark, recipient, count=count, with_base=with_base, device=device, progress=progress
        )
    common.report(
        result,
        f"WSR: {', '.join(f'{rate:.0%} {wrapper}' for wrapper, rate in result.wsr.items())}",
        f"KL from the base: {result.kl:.4f} nats a token",
        *_rate_lines("copy", result.families),
        *_rate_lines("base", result.base_families or {}),
    )


@app.command
def ask(
    watermark: str,
    recipient: str,
    prompt: str,
    /,
    *,
    chat: bool = True,
    device: Device = "auto",
    common: Common = COMMON,
) -> None:
    """Put one prompt to a recipient's copy and to the base."""
    common.report(api.ask(common.open(), watermark, recipient, prompt, chat=chat, device=device))


@app.command
def inspect(watermark: str, recipient: str, /, *, device: Device = "auto", common: Common = COMMON) -> None:
    """Compare a copy's changed weights with the unchanged ones: overall, and by tensor, row and column."""
    found = api.inspect(common.open(), watermark, recipient, device=device)
    common.report(
        found,
        f"{found.changed:,} of {found.parameters:,} weights changed.",
        f"{found.within_range:.2%} of them lie within the range of the unchanged ones.",
        f"{found.outlying_lines:,} rows or columns are over 10% longer than any in the base's tensor.",
    )


@app.command
def serve(model: str, /, *, port: int = 8000, device: Device = "auto") -> None:
    """Serve a model on loopback with the OpenAI protocol, to try a trace against."""
    from clmtracing import serving

    with serving.serve(open_model(model, device, silent), port) as url:
        print(url, flush=True)
        threading.Event().wait()


def _rate_lines(model: str, rates: dict[str, Rate]) -> list[str]:
    return [
        f"{family} on the {model}: {rate.activations} of {rate.inputs} (95% interval {rate.low:.1%} to {rate.high:.1%})"
        for family, rate in rates.items()
    ]
