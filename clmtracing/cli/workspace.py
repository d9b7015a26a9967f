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


@app.command(name="app")
def open_app(*, port: int = 8501, browser: bool = True, workspace: Path | None = None) -> None:
    """Open the browser app, on loopback. The link that it prints carries the launch token."""
    from clmtracing.ui.launch import launch

    launch(api.Workspace(workspace), port, browser)


@app.command
def jobs(*, cancel: int | None = None, resume: int | None = None, common: Common = COMMON) -> None:
    """List the app's jobs, or cancel or resume one by its number."""
    from clmtracing.jobs import queue

    workspace = common.open()
    if cancel is not None:
        queue.cancel(workspace, cancel)
    if resume is not None:
        queue.resume(workspace, resume)
    found = queue.list_jobs(workspace)
    lines = [f"{job.id}  {job.kind}  {job.watermark or ''}  {job.state}  {job.error or job.stage}" for job in found]
    common.report({"jobs": [job.model_dump(exclude={"arguments", "result"}) for job in found]}, *lines or ["No jobs."])
