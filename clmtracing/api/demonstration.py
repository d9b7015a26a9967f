"""The whole job in one call."""

import secrets
import tempfile
import time
from itertools import count
from pathlib import Path

from pydantic import BaseModel

from clmtracing.api.copies import export
from clmtracing.api.embedding import embed, watermarks
from clmtracing.api.issuing import issue
from clmtracing.api.opening import open_model
from clmtracing.api.tracing import trace
from clmtracing.errors import CLMTracingError
from clmtracing.progress import Progress, Update, silent
from clmtracing.settings import Settings
from clmtracing.tracing.verdict import Verdict
from clmtracing.workspace.store import Workspace

DEMO_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_RECIPIENTS = ("recipient-a", "recipient-b", "recipient-c")


class Demo(BaseModel):
    watermark: str
    recipients: list[str]
    leaker: str
    leak: Verdict
    base: Verdict
    seconds: float


def demo(
    workspace: Workspace,
    model: str = DEMO_MODEL,
    settings: Settings | None = None,
    *,
    device: str = "auto",
    progress: Progress = silent,
) -> Demo:
    """Embed, issue to three recipients, serve one's copy on loopback and trace it, then trace the base."""
    from clmtracing.serving import serve

    started, taken = time.monotonic(), {summary.name.casefold() for summary in watermarks(workspace)}
    name = next(name for number in count(1) if (name := f"demo-{number}".removesuffix("-1")) not in taken)
    embed(workspace, model, name, settings or Settings(preset="quick"), device=device, progress=progress)
    issue(workspace, name, _RECIPIENTS, device=device, progress=progress)
    leaker, verdicts = secrets.choice(_RECIPIENTS), []
    with tempfile.TemporaryDirectory(prefix=".demo-", dir=workspace.folder) as scratch:
        copy = export(workspace, name, leaker, Path(scratch, "copy"), device=device, progress=progress)
        for stage, source in (("Tracing the leaked copy", str(copy)), ("Tracing the base", model)):
            progress(Update(stage))
            with serve(open_model(source, device, silent)) as url:
                verdicts.append(trace(workspace, name, url))
    leak, base = verdicts
    if leak.recipients != [leaker] or base.recipients:
        raise CLMTracingError(f"The demo went wrong: the copy came out {leak.verdict}, and the base {base.verdict}.")
    seconds = time.monotonic() - started
    return Demo(watermark=name, recipients=list(_RECIPIENTS), leaker=leaker, leak=leak, base=base, seconds=seconds)
