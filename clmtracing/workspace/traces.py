"""Past traces, and who has been shown which trigger."""

from collections import defaultdict

from clmtracing.errors import CLMTracingError
from clmtracing.tracing.verdict import Trace
from clmtracing.workspace.store import Workspace, now
from clmtracing.workspace.watermarks import Watermark


def record_exposure(workspace: Workspace, watermark: Watermark, trigger: int, place: str) -> None:
    with workspace.writing() as database:
        database.execute("INSERT OR IGNORE INTO exposures VALUES (?, ?, ?, ?)", (watermark.id, trigger, place, now()))


def exposures(workspace: Workspace, watermark: Watermark) -> dict[int, list[str]]:
    """For each trigger that has left this machine, where it went."""
    places = defaultdict(list)
    with workspace.reading() as database:
        query = "SELECT trigger, place FROM exposures WHERE watermark = ? ORDER BY trigger, at"
        for trigger, place in database.execute(query, (watermark.id,)):
            places[trigger].append(place)
    return dict(places)


def add_trace(workspace: Workspace, watermark: Watermark, trace: Trace) -> Trace:
    with workspace.writing() as database:
        query = "INSERT INTO traces (watermark, record) VALUES (?, ?)"
        number = database.execute(query, (watermark.id, trace.model_dump_json(exclude={"id"}))).lastrowid
    return trace.model_copy(update={"id": number})


def list_traces(workspace: Workspace, watermark: Watermark, limit: int = -1) -> list[Trace]:
    """Newest first."""
    with workspace.reading() as database:
        query = "SELECT id, record FROM traces WHERE watermark = ? ORDER BY id DESC LIMIT ?"
        return [_parse(*row) for row in database.execute(query, (watermark.id, limit))]


def get_trace(workspace: Workspace, number: int) -> Trace:
    with workspace.reading() as database:
        row = database.execute("SELECT id, record FROM traces WHERE id = ?", (number,)).fetchone()
    if row is None:
        raise CLMTracingError(f"There is no trace number {number}.")
    return _parse(*row)


def _parse(number: int, record: str) -> Trace:
    return Trace.model_validate_json(record).model_copy(update={"id": number})
