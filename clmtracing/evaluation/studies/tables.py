"""A study as tables: one of every method, and the paper's Tables 1 to 8. Rates are in percent."""

from collections.abc import Callable, Sequence
from statistics import fmean

from clmtracing.evaluation.results import Detection
from clmtracing.evaluation.studies.plans import ORIGINAL, TABLES, belongs_in
from clmtracing.evaluation.studies.records import Study
from clmtracing.evaluation.studies.summary import Entry, entries, mean_wsr

Row = dict[str, object]
OVERVIEW = "Every method"
LEGEND = (
    "An attack's cell is the WSR, then the verdict: T, the leaker is named; O, signs of ownership, with nobody named; "
    "F, an innocent is named; no letter, no evidence. In brackets is the attacked model's KL from the base. "
    "CodeMark has no WSR, so its t-test's p stands there."
)
_MARKS = {"traced": "T", "inconclusive": "O", "framed": "F", "no-evidence": ""}


def study_tables(study: Study) -> dict[str, list[Row]]:
    """By title. A table with nothing measured for it yet is left out."""
    found = entries(study)
    compared = [
        one for one in found if one.method not in {ORIGINAL, *(study.plan.unattacked if study.plan.attacks else ())}
    ]
    tables = {
        OVERVIEW: [row for model in dict.fromkeys(one.model for one in found) for row in _overview(compared, model)]
    }
    for number, table in TABLES.items():
        shown = [(entry, _COLUMNS[number](entry)) for entry in found if belongs_in(number, entry.method)]
        rows = [{"model": entry.model, "method": entry.method, **columns} for entry, columns in shown if columns]
        tables[f"Table {number}. {table.title}"] = rows if any(row["method"] != ORIGINAL for row in rows) else []
    for rows in tables.values():
        # A study that is still running has rows with some columns missing.
        names = list(dict.fromkeys(name for row in rows for name in row))
        names = [name for name in names if name != "model" or len(study.plan.models) > 1]
        rows[:] = [{name: row.get(name) for name in names} for row in rows]
    return {title: rows for title, rows in tables.items() if rows}


def _overview(found: Sequence[Entry], model: str) -> list[Row]:
    """Methods across, since there are more measures than methods."""
    ours = [entry for entry in found if entry.model == model]
    columns = {entry.method: _measures(entry) for entry in ours}
    names = dict.fromkeys(name for measures in columns.values() for name in measures)
    return [
        {"model": model, "measure": name} | {method: str(one.get(name, "")) for method, one in columns.items()}
        for name in names
    ]


def _measures(entry: Entry) -> Row:
    reports = entry.reports
    fired = {
        "False activation": entry.false_activation("T1", "T2", "T3", "ordinary"),
        "Paper's rule fires": entry.false_activation("paper-rule"),
    }
    return {
        "Seconds, once": f"{fmean(report.seconds_once for report in reports):.0f}",
        "Seconds a recipient": f"{fmean(report.seconds_each for report in reports):.3g}",
        "WSR, unattacked": _outcome(entry.detections),
        **{f"WSR, {name}": f"{100 * fmean(one.wsr[name] for one in reports):.0f}" for name in reports[0].wsr},
        **{name: f"{100 * rate:.0f}" for name, rate in fired.items() if rate is not None},
        "KL": f"{entry.kl:.2g}",
        **{f"{name} pass@1": _percent(passes.rates[1]) for name, passes in entry.passes.items()},
        **{
            label: f"{_outcome([one.detection for one in runs])} ({fmean(one.damage.kl for one in runs):.2g})"
            for label, runs in entry.survivals.items()
        },
    }


def _outcome(detections: Sequence[Detection]) -> str:
    """With a letter for each seed."""
    wsr = mean_wsr(detections)
    figure = f"p={max(one.ownership_bound for one in detections):.1g}" if wsr is None else f"{100 * wsr:.0f}"
    return f"{figure} {''.join(_MARKS[one.verdict] for one in detections)}".strip()


def _percent(share: float | None) -> float | None:
    return None if share is None else round(100 * share, 1)


def _harm(entry: Entry, *, each_k: bool) -> Row:
    row: Row = {}
    for name, comparison in entry.comparisons.items():
        rates, (value, low, high) = entry.passes[name].rates if each_k else {}, comparison.pass_all
        row |= {f"{name} pass@{k}": _percent(rate) for k, rate in rates.items()}
        row[f"{name} pass@all"] = f"{100 * value:.1f} [{100 * low:.1f}, {100 * high:.1f}]"
    harmed = any(comparison.harmed for comparison in entry.comparisons.values())
    return row and row | {"harm beyond noise": "yes" if harmed else "no", "KL": float(f"{entry.kl:.2g}")}


def _with_wsr(entry: Entry, row: Row) -> Row:
    return row and {"WSR": _percent(mean_wsr(entry.detections))} | row


def _effectiveness(entry: Entry) -> Row:
    """The paper's tests: any whole code, or CodeMark's p."""
    marked = all(one.verdict != "no-evidence" if one.wsr is None else one.wsr > 0 for one in entry.detections)
    return (row := _harm(entry, each_k=True)) and {"watermarked": "yes" if marked else "no"} | row


def _fine_tuning(entry: Entry) -> Row:
    tuned = {label: runs for label, runs in entry.survivals.items() if runs[0].attack.family == "tuning"}
    return {label: _percent(mean_wsr(one.detection for one in runs)) for label, runs in tuned.items()}


def _false_activation(entry: Entry) -> Row:
    return _with_wsr(entry, {name: _percent(entry.false_activation(name)) for name in entry.reports[0].families})


def _capacity(entry: Entry) -> Row:
    row = _with_wsr(entry, _harm(entry, each_k=False))
    return row and {"length": entry.settings.code_length, "verdict": entry.detections[0].verdict} | row


def _ranges(entry: Entry) -> Row:
    report = entry.reports[0]
    if not (report.changed_range and report.unchanged_range):
        return {}
    return {
        "changed": "{:.3g} to {:.3g}".format(*report.changed_range),
        "unchanged": "{:.3g} to {:.3g}".format(*report.unchanged_range),
        "changed within that range": round(100 * (report.within_range or 0), 2),
    }


_COLUMNS: dict[int, Callable[[Entry], Row]] = {
    1: _effectiveness,
    2: _fine_tuning,
    3: _false_activation,
    4: _capacity,
    5: lambda entry: _harm(entry, each_k=False),
    6: _ranges,
    7: lambda entry: _with_wsr(entry, _harm(entry, each_k=True)),
    8: lambda entry: _harm(entry, each_k=True),
}
