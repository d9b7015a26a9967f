"""The steps of the job, each joined to the workspace. The command line is a thin shell over these.

Importing this does not import torch: the steps that need a model import it when they run.
"""

from clmtracing.api.copies import export, patch_for, probe, save_patch
from clmtracing.api.demonstration import Demo, demo
from clmtracing.api.embedding import create, embed, reselect, score, show, train, watermarks
from clmtracing.api.issuing import issue, read_recipients, recipients, revoke
from clmtracing.api.tracing import trace, traces
from clmtracing.errors import CLMTracingError
from clmtracing.settings import Settings
from clmtracing.tracing.suspects.options import Connection
from clmtracing.workspace.backup import backup, restore
from clmtracing.workspace.store import Workspace
from clmtracing.workspace.watermarks import delete_watermark as delete

__all__ = [
    "CLMTracingError", "Connection", "Demo", "Settings", "Workspace", "backup", "create", "delete", "demo", "embed",
    "export", "issue", "patch_for", "probe", "read_recipients", "recipients", "reselect", "restore", "revoke",
    "save_patch", "score", "show", "trace", "traces", "train", "watermarks",
]  # fmt: skip
