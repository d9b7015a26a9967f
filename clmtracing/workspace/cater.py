"""CATER's rules in the registry, and the customers whose replies were marked with them."""

from clmtracing.cater.rules import Rules
from clmtracing.errors import CLMTracingError
from clmtracing.watermark.codes import clean_name, normalise_name
from clmtracing.workspace.store import Workspace, now


def rule_names(workspace: Workspace) -> list[str]:
    """Oldest first."""
    with workspace.reading() as database:
        return [name for (name,) in database.execute("SELECT name FROM cater_rules ORDER BY rowid")]


def require_free_rule_name(workspace: Workspace, name: str) -> None:
    if _identity(name) in map(_identity, rule_names(workspace)):
        raise CLMTracingError(f"Rules named {name!r} already exist.")


def add_rules(workspace: Workspace, name: str, rules: Rules) -> None:
    with workspace.writing() as database:
        require_free_rule_name(workspace, name)
        row = _identity(name), clean_name(name), now(), rules.model_dump_json()
        database.execute("INSERT INTO cater_rules VALUES (?, ?, ?, ?)", row)


def get_rules(workspace: Workspace, name: str) -> Rules:
    with workspace.reading() as database:
        row = database.execute("SELECT rules FROM cater_rules WHERE normalised = ?", (_identity(name),)).fetchone()
    if row is None:
        raise CLMTracingError(f"There are no CATER rules named {name!r} in {workspace.folder}.")
    return Rules.model_validate_json(row[0])


def add_customer(workspace: Workspace, name: str, customer: str) -> None:
    with workspace.writing() as database:
        row = _identity(name), _identity(customer), clean_name(customer)
        database.execute("INSERT OR IGNORE INTO cater_customers VALUES (?, ?, ?)", row)


def list_customers(workspace: Workspace, name: str) -> list[str]:
    with workspace.reading() as database:
        return [
            one for (one,) in database.execute("SELECT name FROM cater_customers WHERE rules = ?", (_identity(name),))
        ]


def _identity(name: str) -> str:
    return normalise_name(clean_name(name))
