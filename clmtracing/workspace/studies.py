"""Studies and their results in the registry."""

from dataclasses import dataclass

from clmtracing.errors import CLMTracingError
from clmtracing.evaluation.studies.plans import Plan
from clmtracing.evaluation.studies.records import Result, Study
from clmtracing.watermark.codes import clean_name
from clmtracing.workspace.store import Workspace, now


@dataclass(frozen=True)
class StudyLedger:
    workspace: Workspace
    title: str

    def known(self) -> set[str]:
        """The keys of every study, so that studies share what they have in common."""
        with self.workspace.reading() as database:
            return {key for (key,) in database.execute("SELECT key FROM results")}

    def find(self, key: str) -> Result:
        with self.workspace.reading() as database:
            (record,) = database.execute("SELECT record FROM results WHERE key = ?", (key,)).fetchone()
        return Result.model_validate_json(record)

    def add(self, key: str, result: Result) -> None:
        with self.workspace.writing() as database:
            row = (key, self.title, result.model.source, result.method, result.model_dump_json())
            database.execute("INSERT OR IGNORE INTO results VALUES (?, ?, ?, ?, ?)", row)


def begin_study(workspace: Workspace, title: str, plan: Plan) -> Study:
    """A study that has results keeps its plan, so that its tables never mix two."""
    title = clean_name(title)
    with workspace.writing() as database:
        database.execute(
            "INSERT INTO studies VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET plan = ?3 "
            "WHERE NOT EXISTS (SELECT 1 FROM results WHERE study = ?1)",
            (title, now(), plan.model_dump_json()),
        )
    if (study := get_study(workspace, title)).plan.model_dump_json() != plan.model_dump_json():
        raise CLMTracingError(f"The study {title!r} has another plan: give this one a new name. Results are shared.")
    return study


def get_study(workspace: Workspace, title: str) -> Study:
    title = clean_name(title)
    with workspace.reading() as database:
        found = database.execute("SELECT created, plan FROM studies WHERE title = ?", (title,)).fetchone()
        records = database.execute("SELECT record FROM results WHERE study = ? ORDER BY rowid", (title,)).fetchall()
    if not found:
        raise CLMTracingError(f"There is no study named {title!r}.")
    results = [Result.model_validate_json(record) for (record,) in records]
    return Study(title=title, created=found[0], plan=Plan.model_validate_json(found[1]), results=results)


def study_titles(workspace: Workspace) -> list[str]:
    """Newest first."""
    with workspace.reading() as database:
        return [title for (title,) in database.execute("SELECT title FROM studies ORDER BY rowid DESC")]
