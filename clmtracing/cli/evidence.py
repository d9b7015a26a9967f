"""Commands for evidence."""

from pathlib import Path

from cyclopts import App

from clmtracing import api
from clmtracing.cli.shell import COMMON, Common, app
from clmtracing.cli.tracing import verdict_lines
from clmtracing.files import require_unused, write_folder

report = App(name="report", help="Make evidence that a third party can check, or check it.")
app.command(report)


@report.command
def commit(watermark: str, /, *, out: Path, common: Common = COMMON) -> None:
    """Write the signed commitment and the public key into a new folder. Publish both, and again after issuing."""
    require_unused(out)
    files = write_folder(out, api.commit(common.open(), watermark))
    common.report({"commitment": files[0], "public_key": files[1]}, f"Publish these: {', '.join(map(str, files))}")


@report.command
def create(trace: int, /, *, out: Path, common: Common = COMMON) -> None:
    """Write a trace's HTML report and signed bundle into a new folder. They reveal the triggers that it used."""
    require_unused(out)
    files = write_folder(out, api.report(common.open(), trace), private=True)
    common.report({"report": files[0], "bundle": files[1]})


@report.command
def verify(bundle: Path, /, *, commitment: Path, public_key: Path, common: Common = COMMON) -> None:
    """Recheck a bundle's verdict against a published commitment and public key. No workspace is needed."""
    found = api.verify(bundle, commitment, public_key)
    order = "before" if found.committed_before_trace else "AFTER"
    common.report(
        found,
        f"The bundle is valid, for the suspect {found.suspect}.",
        *verdict_lines(found),
        f"The commitment is dated {found.committed_at}, {order} the trace at {found.traced_at}.",
        *found.limits,
    )
