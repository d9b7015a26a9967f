"""Commands for CATER."""

from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter

from clmtracing import api
from clmtracing.api.cater import QUERIES
from clmtracing.cater.overview import Overview
from clmtracing.cater.settings import CaterSettings, Experiment
from clmtracing.cli.shell import COMMON, Common, Device, Flag, ListenerOptions, app, progress_bars
from clmtracing.cli.tracing import ConnectionOptions
from clmtracing.tables import to_markdown

cater = App(name="cater", help="Mark an API's answers, and catch a model that was trained on them.")
app.command(cater)

RuleOptions = Annotated[CaterSettings, Parameter(name="*", group="Rules")]
Field = Annotated[str | None, Parameter(help="The field of each record that holds the answer.")]
Customer = Annotated[str, Parameter(help="Use this customer's own rules.")]


@cater.command
def fit(corpus: str, /, *, name: str, settings: RuleOptions, field: Field = None, common: Common = COMMON) -> None:
    """Fit rules to a corpus of your model's own answers: a file, a folder or a hub data set."""
    with progress_bars() as progress:
        _report(api.cater_fit(common.open(), corpus, name, settings, field=field, progress=progress), common)


@cater.command
def show(
    name: str | None = None, /, *, customer: Customer = "", secrets: Flag = False, common: Common = COMMON
) -> None:
    """Describe some rules and, with --secrets, list each one. With no name, list the names."""
    if name is None:
        names = api.cater_names(common.open())
        common.report({"rules": names}, *names or ["No rules yet: run `clmtracing cater fit`."])
    else:
        _report(api.cater_show(common.open(), name, customer, secrets=secrets), common)


@cater.command
def apply(
    name: str,
    file: Path,
    /,
    *,
    out: Path,
    also: Annotated[str | None, Parameter(help="Rules of the other kind, for replies with prose and code.")] = None,
    customer: Customer = "",
    field: Field = None,
    common: Common = COMMON,
) -> None:
    """Mark JSON Lines, JSON, or a file of text or Python."""
    common.report(
        api.cater_apply(common.open(), [name, *filter(None, [also])], file, out, customer=customer, field=field)
    )


@cater.command
def proxy(
    *names: str,
    upstream: str,
    customer_header: str | None = None,
    listener: ListenerOptions = None,
    common: Common = COMMON,
) -> None:
    """Mark the replies of an OpenAI-compatible server as they pass, with rules for text, for code, or both.

    Parameters
    ----------
    upstream
        Your server's base URL.
    customer_header
        The header in which your gateway names the customer. Each then gets rules of their own.
    """
    api.cater_proxy(
        common.open(), names, upstream, customer_header=customer_header, listener=listener,
        started=lambda url: common.report({"url": f"{url}/v1"}, f"Marking replies at {url}/v1"),
    )  # fmt: skip


@cater.command
def verify(
    name: str,
    suspect: str,
    /,
    *,
    customer: str | None = None,
    prompts: str | None = None,
    queries: int = QUERIES,
    reply_tokens: int | None = None,
    field: Field = None,
    connection: ConnectionOptions = None,
    device: Device = "auto",
    common: Common = COMMON,
) -> None:
    """Test whether a URL, a model or saved outputs follow the rules.

    Parameters
    ----------
    customer
        Test this customer's rules alone. By default your own and every customer's are tested.
    prompts
        A corpus to take prompts from, in place of the one that was fitted. It must be unmarked.
    reply_tokens
        By default 64 for text and 128 for code.
    """
    with progress_bars() as progress:
        found = api.cater_verify(
            common.open(), name, suspect, connection, customer=customer, prompts=prompts, queries=queries,
            reply_tokens=reply_tokens, field=field, device=device, progress=progress,
        )  # fmt: skip
    common.report(found, *found.sentences)


@cater.command
def study(
    corpus: str,
    /,
    *,
    settings: RuleOptions,
    experiment: Annotated[Experiment | None, Parameter(name="*", group="Experiment", consume_multiple=True)] = None,
    field: Field = None,
    device: Device = "auto",
    common: Common = COMMON,
) -> None:
    """Run the paper's ablations, on marked outputs or on a model that imitates them."""
    with progress_bars() as progress:
        rows = api.cater_study(corpus, settings, experiment, field=field, device=device, progress=progress)
    shown = [{name: f"{cell:.2g}" if isinstance(cell, float) else cell for name, cell in row.items()} for row in rows]
    common.report({"rows": rows}, *to_markdown(shown).splitlines())


def _report(found: Overview, common: Common) -> None:
    lines = []
    for one in found.sets:
        lines.append(f"{' | '.join(one.forms)}: {one.occurrences:,} occurrences, {one.conditions} conditions")
        lines += [f"  {condition}: {form}" for condition, form in (one.rules or {}).items()]
    common.report(found, *lines, f"Replies that followed every rule would reach p = {found.smallest_p_value:.1g}.")
