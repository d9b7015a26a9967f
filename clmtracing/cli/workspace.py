"""Commands for the workspace as a whole."""

from pathlib import Path

from clmtracing import api
from clmtracing.cli.shell import COMMON, Common, app


@app.command
def backup(out: Path, /, *, common: Common = COMMON) -> None:
    """Save the workspace, secrets included, as one new file."""
    common.report({"backup": api.backup(common.open(), out)})


@app.command
def restore(archive: Path, /, *, common: Common = COMMON) -> None:
    """Unpack a backup as the workspace, which must be an empty or new folder."""
    common.report({"workspace": api.restore(archive, common.workspace).folder})
