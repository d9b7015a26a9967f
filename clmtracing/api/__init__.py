"""The steps of the job, each joined to the workspace. The pages, the commands and the notebook all call these.

Importing this does not import torch: the steps that need a model import it when they run.
"""

from clmtracing.api.cater import (
    cater_apply,
    cater_fit,
    cater_marker,
    cater_proxy,
    cater_show,
    cater_study,
    cater_verify,
)
from clmtracing.api.copies import ask, export, inspect, keep_patch, patch_for, probe, save_patch
from clmtracing.api.demonstration import Demo, demo
from clmtracing.api.distribution import distribute, downloads, new_token, revoke_token
from clmtracing.api.embedding import create, embed, estimate, preview, reselect, score, scores, show, train, watermarks
from clmtracing.api.evaluation import attack, evaluate, harm
from clmtracing.api.evidence import commit, report, verify
from clmtracing.api.issuing import issue, new_names, read_recipients, recipients, revoke
from clmtracing.api.studies import export_study, read_plan, study
from clmtracing.api.tracing import trace, traces, white_box
from clmtracing.cater.settings import CaterSettings, Experiment
from clmtracing.errors import CLMTracingError
from clmtracing.evaluation.attacks.catalogue import Attack, Tuning, ladder
from clmtracing.evaluation.options import Sampling
from clmtracing.evaluation.studies.plans import Plan
from clmtracing.evaluation.studies.presets import Choices, make_plan
from clmtracing.evaluation.studies.tables import study_tables
from clmtracing.listening import Listener
from clmtracing.settings import Settings
from clmtracing.tracing.suspects.options import Connection
from clmtracing.tracing.verdict import Trace
from clmtracing.workspace.backup import backup, restore
from clmtracing.workspace.cater import rule_names as cater_names
from clmtracing.workspace.store import Workspace
from clmtracing.workspace.studies import get_study, study_titles
from clmtracing.workspace.watermarks import delete_watermark as delete
from clmtracing.workspace.watermarks import require_free_name

__all__ = [
    "Attack", "CLMTracingError", "CaterSettings", "Choices", "Connection", "Demo", "Experiment", "Listener", "Plan",
    "Sampling", "Settings", "Trace", "Tuning", "Workspace", "ask", "attack", "backup", "cater_apply", "cater_fit",
    "cater_marker", "cater_names", "cater_proxy", "cater_show", "cater_study", "cater_verify", "commit", "create",
    "delete", "demo", "distribute", "downloads", "embed", "estimate", "evaluate", "export", "export_study", "get_study",
    "harm", "inspect", "issue", "keep_patch", "ladder", "make_plan", "new_names", "new_token", "patch_for", "preview",
    "probe", "read_plan", "read_recipients", "recipients", "report", "require_free_name", "reselect", "restore",
    "revoke", "revoke_token", "save_patch", "score", "scores", "show", "study", "study_tables", "study_titles", "trace",
    "traces", "train", "verify", "watermarks", "white_box",
]  # fmt: skip
