"""Studies: many methods side by side."""

from pathlib import Path

from clmtracing.evaluation.studies.plans import Plan
from clmtracing.evaluation.studies.tables import study_tables
from clmtracing.files import read_text, require_unused, write_folder
from clmtracing.progress import Progress, silent
from clmtracing.tables import to_csv, to_latex, to_markdown
from clmtracing.workspace.store import Workspace
from clmtracing.workspace.studies import StudyLedger, begin_study, get_study


def read_plan(file: Path | str) -> Plan:
    return Plan.model_validate_json(read_text(Path(file).expanduser()))


def study(
    workspace: Workspace,
    title: str,
    plan: Plan,
    *,
    ray: str | None = None,
    device: str = "auto",
    progress: Progress = silent,
) -> str:
    """Measure every cell of the plan that has no result yet, and give the title under which `get_study` finds them."""
    begun = begin_study(workspace, title, plan)
    from clmtracing.evaluation.studies.runner import run_plan

    run_plan(
        plan, begun.cells, StudyLedger(workspace, begun.title), workspace.subfolder("cache"), ray, device, progress
    )
    return begun.title


def export_study(workspace: Workspace, title: str, out: Path | str) -> list[Path]:
    """Write each table as CSV, LaTeX and Markdown, and every result as JSON."""
    found, out = get_study(workspace, title), Path(out).expanduser().resolve()
    require_unused(out)
    files = {"study.json": found.model_dump_json(indent=1)}
    for name, rows in study_tables(found).items():
        stem = name.partition(".")[0].lower().replace(" ", "-")
        files |= {f"{stem}.csv": to_csv(rows), f"{stem}.tex": to_latex(rows), f"{stem}.md": to_markdown(rows)}
    return write_folder(out, files)
