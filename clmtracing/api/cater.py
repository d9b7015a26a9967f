"""CATER: marking an API's answers, and catching a model that was trained on them."""

from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from clmtracing.api.opening import open_model
from clmtracing.cater.corpus import marked_file, read_corpus
from clmtracing.cater.findings import Finding
from clmtracing.cater.marking import Marker, finder_for
from clmtracing.cater.overview import Overview, overview
from clmtracing.cater.questions import ask_endpoint, ask_model, prompts_from
from clmtracing.cater.rules import Prompt
from clmtracing.cater.settings import CaterSettings, Experiment
from clmtracing.errors import CLMTracingError, SuspectError
from clmtracing.files import require_unused, staged
from clmtracing.listening import Listener
from clmtracing.progress import Progress, Update, silent
from clmtracing.records import SUFFIXES
from clmtracing.tracing.suspects.client import open_client
from clmtracing.tracing.suspects.options import Connection
from clmtracing.tracing.suspects.remote import as_url, candidates
from clmtracing.tracing.trace import first_answering
from clmtracing.tracing.verdict import SIGNS_BELOW
from clmtracing.watermark.codes import normalise_name
from clmtracing.watermark.keys import Key
from clmtracing.workspace.cater import add_customer, add_rules, get_rules, list_customers, require_free_rule_name
from clmtracing.workspace.store import Workspace

if TYPE_CHECKING:
    import httpx

QUERIES = 500
_SECONDS_PER_QUERY = 30


def cater_fit(
    workspace: Workspace,
    corpus: str,
    name: str,
    settings: CaterSettings,
    *,
    field: str | None = None,
    progress: Progress = silent,
) -> Overview:
    """Fit rules to a corpus of your model's own answers."""
    require_free_rule_name(workspace, name)
    samples = read_corpus(corpus, field)
    from clmtracing.cater.fitting import fit

    add_rules(workspace, name, fit(samples, settings, Key(), progress))
    return cater_show(workspace, name)


def cater_show(workspace: Workspace, name: str, customer: str = "", *, secrets: bool = False) -> Overview:
    return overview(name, get_rules(workspace, name), list_customers(workspace, name), customer, secrets)


def cater_marker(workspace: Workspace, *names: str) -> Callable[[str, str], str]:
    """A function of a reply and its customer, or "" for none. A customer is recorded before their first reply."""
    marker = Marker(*(get_rules(workspace, name) for name in names))

    @cache
    def record(customer: str) -> None:
        for name in names if customer else ():
            add_customer(workspace, name, customer)

    def mark(reply: str, customer: str = "") -> str:
        record(customer)
        return marker.mark(reply, customer)

    return mark


def cater_apply(
    workspace: Workspace,
    names: Sequence[str],
    file: Path | str,
    out: Path | str,
    *,
    customer: str = "",
    field: str | None = None,
) -> dict[str, object]:
    out = Path(out).expanduser().resolve()
    require_unused(out)
    mark = cater_marker(workspace, *([names] if isinstance(names, str) else names))
    data, texts, changed = marked_file(Path(file).expanduser(), lambda text: mark(text, customer), field)
    with staged(out) as draft:
        draft.write_bytes(data)
    return {"out": out, "texts": texts, "changed": int(changed)}


def cater_proxy(
    workspace: Workspace,
    names: Sequence[str],
    upstream: str,
    *,
    customer_header: str | None = None,
    listener: Listener | None = None,
    started: Callable[[str], None] = print,
) -> None:
    """Serve until interrupted. `upstream` is the base URL that an OpenAI client would be given."""
    if not (url := as_url(upstream)):
        raise CLMTracingError("The upstream is the URL of your model's server, such as http://127.0.0.1:8000/v1.")
    if not names:
        raise CLMTracingError("Name the rules to mark with.")
    from clmtracing.cater.proxy import proxy_app

    (listener or Listener()).serve(lambda: proxy_app(url, cater_marker(workspace, *names), customer_header), started)


def cater_verify(
    workspace: Workspace,
    name: str,
    suspect: str,
    connection: Connection | None = None,
    *,
    customer: str | None = None,
    prompts: str | None = None,
    queries: int = QUERIES,
    reply_tokens: int | None = None,
    field: str | None = None,
    device: str = "auto",
    progress: Progress = silent,
) -> Finding:
    """Test a URL, a model or saved outputs against one customer's rules, or else your own and every customer's."""
    from clmtracing.cater.statistics import judge

    rules, url, path = get_rules(workspace, name), as_url(suspect), Path(suspect).expanduser()
    finder, customers = finder_for(rules), ["", *list_customers(workspace, name)]
    if customer is not None:
        customers = [one for one in customers if normalise_name(one) == normalise_name(customer)]
    if not customers:
        raise CLMTracingError(f"Nothing has been marked for a customer named {customer!r}.")
    asked, length = rules.prompts, rules.settings.reply_tokens if reply_tokens is None else reply_tokens
    if min(queries, length) < 1:
        raise CLMTracingError("A test needs at least one query, and one token of each reply.")
    if prompts:
        asked = prompts_from(read_corpus(prompts), rules)
        if judge(rules, finder.sites([one.text for one in asked]), customers).p_value < SIGNS_BELOW:
            raise CLMTracingError("These prompts follow the rules, so any model that copied their style would too.")
    if url:
        replies = _ask_url(url, connection or Connection(), asked[:queries], length, progress)
    elif (path.exists() or path.suffix.lower() in SUFFIXES) and not (path / "config.json").exists():
        replies = [sample.text for sample in read_corpus(suspect, field)]
    else:
        replies = ask_model(open_model(suspect, device, progress), asked[:queries], length, progress)
    if not any(reply.strip() for reply in replies):
        raise SuspectError("The suspect gave only empty replies.")
    progress(Update("Testing"))
    return judge(rules, finder.sites(list(dict.fromkeys(replies))), customers)


def cater_study(
    corpus: str,
    settings: CaterSettings,
    experiment: Experiment | None = None,
    *,
    field: str | None = None,
    device: str = "auto",
    progress: Progress = silent,
) -> list[dict[str, object]]:
    """The p-values of marked and of clean outputs, or of models that imitate them, under each ablation."""
    samples, experiment = read_corpus(corpus, field), experiment or Experiment()
    from clmtracing.cater.study import run_experiment

    imitator = open_model(experiment.imitator, device, progress) if experiment.imitator else None
    return list(run_experiment(samples, settings, experiment, imitator, progress))


def _ask_url(
    url: "httpx.URL", connection: Connection, prompts: Sequence[Prompt], length: int, progress: Progress
) -> list[str]:
    # The default budgets are a trace's, which needs few queries.
    budgets = {"max_requests": 2 * len(prompts), "total_time": _SECONDS_PER_QUERY * len(prompts)}
    usual = Connection()
    widened = {
        name: getattr(usual, name) + more
        for name, more in budgets.items()
        if getattr(connection, name) == getattr(usual, name)
    }
    with open_client(connection.model_copy(update=widened)) as client:
        suspect, answers = first_answering(candidates(client, url, length))
        return ask_endpoint(suspect, [answer.route for answer in answers], prompts, progress)
