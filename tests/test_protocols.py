import json
import time
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from itertools import repeat

import pytest
from hypothesis import given
from hypothesis import strategies as st

from clmtracing import api
from clmtracing.errors import SuspectError
from clmtracing.tracing.suspects import client
from clmtracing.tracing.suspects.endpoint import dig, read_documents
from clmtracing.tracing.suspects.remote import as_url
from tests.protocols import SERVERS, events, pieces
from tests.servers import openai, prompt_of, running


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    """The client's waits, recorded in place of being waited."""
    waited = []
    monkeypatch.setattr(client, "time", type("Clock", (), {"monotonic": time.monotonic, "sleep": waited.append}))
    return waited


@pytest.mark.parametrize("form", ["bare", "route", "mounted"])
@pytest.mark.parametrize("server_of", SERVERS, ids=lambda server: server.__name__)
def test_each_protocol_is_detected_before_any_trigger_is_sent(scripted, server_of, form):
    (protocol, route), served, heard = SERVERS[server_of], server_of(scripted.copy_of("leaker")), []

    def respond(request):
        heard.append(any(trigger in str(request.body) for trigger in scripted.triggers))
        if form == "mounted" and not request.path.startswith("/team/api/"):
            return 404, "<html>Not found"
        request.path = request.path.removeprefix("/team/api")
        return served(request)

    with running(respond) as server:
        urls = {
            "bare": server.url.removeprefix("http://"),
            "route": server.url + route,
            "mounted": f" {server.url}/team/api/ ",
        }
        found = scripted.trace(urls[form], api_key="sk-test-key")
    assert (found.protocol, found.recipients, found.wsr, found.failed_queries) == (protocol, ["leaker"], 1, 0)
    assert heard.count(True) == 1
    assert heard[-2 - 2 * (protocol == "gradio")]


@pytest.mark.parametrize("unknown_route", [(None, ""), (500, "oops"), (200, "<html>")])
def test_detection_puts_up_with_any_answer_to_an_unknown_route(scripted, unknown_route):
    served = openai(scripted.copy_of("leaker"))
    with running(lambda request: served(request) if request.body else unknown_route) as server:
        assert scripted.trace(server.url).recipients == ["leaker"]


def test_a_template_describes_any_other_api(scripted, tmp_path):
    def respond(request):
        assert (request.path, request.headers["X-Token"], request.body["limit"]) == ("/ask?v=2", "t secret", 48)
        return 200, {"out": [{"said": scripted.copy_of("leaker")(request.body["turns"][0])}]}

    template = {
        "body": {"turns": ["Q: {prompt}"], "limit": "{max_tokens}"},
        "text": "out.-1.said",
        "headers": {"X-Token": "t {key}"},
    }
    (tmp_path / "api.json").write_text(json.dumps(template))
    with running(respond) as server:
        assert scripted.trace(
            f"{server.url}/ask?v=2", template=str(tmp_path / "api.json"), api_key="secret"
        ).recipients == ["leaker"]
        with pytest.raises(SuspectError, match="no text at `wrong`"):
            scripted.trace(f"{server.url}/ask?v=2", template=json.dumps(template | {"text": "wrong"}), api_key="secret")
        with pytest.raises(api.CLMTracingError, match=r"has no \{prompt"):
            scripted.trace(server.url, template=json.dumps(template | {"body": {}}))


@pytest.mark.parametrize(
    ("pasted", "meant"),
    [
        ("localhost:8000/v1", "http://localhost:8000/v1"),
        ("[::1]:11434", "http://[::1]:11434"),
        ("gpu-box:8080/", "http://gpu-box:8080/"),
        ("api.example.com/v1", "https://api.example.com/v1"),
        ("api.example.com:8443", "https://api.example.com:8443"),
        ("Qwen/Qwen2.5-Coder-0.5B", None),
        ("gpt2", None),
        ("./copies/v1.final", None),
    ],
)
def test_what_is_pasted_is_read_as_meant(pasted, meant):
    """Parsing only: nothing is sent."""
    assert str(as_url(pasted)) == str(meant)


@given(st.text(min_size=1), st.booleans())
def test_a_stream_joins_to_its_text_whatever_it_holds(text, as_events):
    documents = [{"text": piece} for piece in pieces(text)]
    lines = "\n".join(json.dumps(document, ensure_ascii=False) for document in documents)
    stream = b"".join(events(*documents)[1]).decode() if as_events else lines
    assert "".join(piece for document in read_documents(stream, None) for piece in dig(document, "text")) == text


@pytest.mark.parametrize("as_date", [False, True])
def test_retry_after_is_honoured(scripted, pauses, as_date):
    wait = format_datetime(datetime.now(UTC) + timedelta(seconds=90), usegmt=True) if as_date else "90"
    refusals = [(429, "slow down", {"Retry-After": wait})]
    with running(
        lambda request: refusals.pop() if refusals and request.body else openai(scripted.copy_of("leaker"))(request)
    ) as server:
        assert scripted.trace(server.url).recipients == ["leaker"]
    assert 60 < max(pauses) <= 90


def test_retries_the_budget_and_the_rate_are_bounded(scripted, pauses):
    with running(lambda request: (503, "down")) as server, pytest.raises(SuspectError, match="HTTP 503"):
        scripted.trace(server.url, retries=2)
    assert len(server.seen) == 3
    with (
        running(lambda request: (429, "", {"Retry-After": "86400"})) as server,
        pytest.raises(SuspectError, match="time limit"),
    ):
        scripted.trace(server.url)
    with running(openai(str)) as server, pytest.raises(SuspectError, match="budget of 12"):
        scripted.trace(server.url, max_requests=12)
    assert len(server.seen) == 12
    pauses.clear()
    with running(openai(str)) as server:
        scripted.trace(server.url, per_minute=10)
    assert [pause > 30 for pause in pauses[:11]] == [False] * 10 + [True]


def drip(opening):
    yield opening
    for _ in range(300):
        time.sleep(0.05)
        yield b"x"


@pytest.mark.parametrize(
    ("respond", "message"),
    [
        (lambda request: time.sleep(2) or (200, "late"), "timed out"),
        (lambda request: (200, drip(b"")), "timed out"),
        (lambda request: (None, drip(b"HTTP/1.1 200 OK\r\nX-Endless: ")), "timed out"),
        (lambda request: (200, repeat(b"data: {}\n\n" * 10_000, 5000)), "more than 2,000,000 bytes"),
        (lambda request: (200, "[" * 100_000), "not JSON"),
        (lambda request: (None, iter([b"SSH-2.0-server\r\n"])), "cannot be reached"),
        (lambda request: events({"choices": [{"text": "a"}]}, {"error": "died mid-stream"}), "died mid-stream"),
    ],
)
def test_a_server_that_stalls_drips_or_floods_gives_a_clear_error(scripted, respond, message):
    with running(respond) as server, pytest.raises(SuspectError, match=message):
        scripted.trace(server.url, timeout=0.5 if message == "timed out" else 30)


def test_stalling_after_a_match_does_not_escape_the_verdict(scripted):
    matched = []

    def answer(prompt):
        time.sleep(2 if matched else 0)
        matched.extend({prompt} & set(scripted.triggers))
        return scripted.copy_of("leaker")(prompt)

    with running(openai(answer)) as server:
        found = scripted.trace(server.url, timeout=1)
    assert (found.recipients, found.failed_queries) == (["leaker"], 1)


def test_a_redirect_is_followed_on_the_same_host_alone(scripted):
    served = openai(scripted.copy_of("leaker"))

    def with_slash(request):
        if not request.path.endswith("/"):
            return 307, "", {"Location": f"{request.path}/"}
        request.path = request.path[:-1]
        return served(request)

    with running(with_slash) as server:
        assert scripted.trace(server.url).recipients == ["leaker"]
    with running(served) as elsewhere:
        away = (307, "", {"Location": f"{elsewhere.url}/v1/completions"})
        with (
            running(lambda request: away if prompt_of(request) in scripted.triggers else served(request)) as server,
            pytest.raises(SuspectError, match="redirects to another host"),
        ):
            scripted.trace(server.url, api_key="sk-test-key")
    assert not elsewhere.seen


def test_a_key_never_shows_in_an_error(scripted):
    with (
        running(lambda request: (401, f"bad {request.headers['Authorization']}")) as server,
        pytest.raises(SuspectError) as error,
    ):
        scripted.trace(f"{server.url}?key=in-the-url", api_key="sk-test-key")
    assert "sk-test-key" not in str(error.value)
    assert "in-the-url" not in str(error.value)
