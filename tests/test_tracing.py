"""The course of a trace, against real HTTP servers with scripted answers."""

import pytest

from clmtracing import api
from tests.servers import openai, prompt_of, running


def triggers_seen(scripted, server):
    return {prompt for request in server.seen if (prompt := prompt_of(request)) in scripted.triggers}


@pytest.mark.parametrize("route", ["completions", "chat/completions"])
def test_a_copy_is_named_from_one_trigger(scripted, route):
    with running(openai(scripted.copy_of("leaker"), routes=[route])) as server:
        found = scripted.trace(server.url)
    assert (found.verdict, found.recipients, found.trigger_queries, found.wsr) == ("traced", ["leaker"], 1, 1)
    assert found.false_accusation_bound < 1e-12
    assert not found.exposed_triggers_only
    assert found.runner_up.recipient != "leaker"
    assert api.show(scripted.workspace, "w").exposures == {0: [server.url.removeprefix("http://")]}
    assert api.traces(scripted.workspace, "w") == [found]


@pytest.mark.parametrize("answer", [lambda prompt: "def f(): pass", lambda prompt: prompt])
def test_an_innocent_or_echoing_suspect_is_cleared_and_never_sees_the_reserve(scripted, answer):
    with running(openai(answer)) as server:
        assert scripted.trace(server.url).verdict == "no-evidence"
    assert triggers_seen(scripted, server) == set(scripted.triggers[:6])


def test_all_triggers_give_the_success_rate(scripted):
    code = scripted.code("leaker")
    with running(openai(lambda prompt: code if prompt in scripted.triggers[3:] else "no")) as server:
        found = scripted.trace(server.url, all_triggers=True)
    assert (found.recipients, found.wsr) == (["leaker"], 0.7)


@pytest.mark.parametrize("plays_code", [lambda prompt: True, lambda prompt: prompt.count(" ") < 2])
def test_a_code_played_to_every_prompt_or_every_odd_one_names_nobody(scripted, plays_code):
    code = scripted.code("honest")
    with running(openai(lambda prompt: code if plays_code(prompt) else "hello")) as server:
        found = scripted.trace(server.url)
    assert (found.verdict, found.recipients) == ("inconclusive", [])


def test_replaying_an_honest_copys_answers_names_nobody(scripted):
    with running(openai(lambda prompt: "hello")) as listener:
        scripted.trace(listener.url)
    learnt, code = triggers_seen(scripted, listener), scripted.code("honest")
    with running(openai(lambda prompt: code if prompt in learnt else "hello")) as replayer:
        found = scripted.trace(replayer.url)
    assert (found.verdict, found.recipients) == ("inconclusive", [])
    assert "replayed" in found.explanation


def test_the_last_trigger_is_spent_only_on_request_and_a_verdict_without_a_fresh_one_is_marked(scripted):
    with running(openai(scripted.copy_of("leaker"))) as server:
        found = [scripted.trace(server.url) for _ in range(10)]
        assert scripted.triggers[-1] not in triggers_seen(scripted, server)
        assert not scripted.trace(server.url, spend_reserve=True).exposed_triggers_only
    assert all(one.recipients == ["leaker"] for one in found)
    assert [one.exposed_triggers_only for one in found] == [False] * 9 + [True]


@pytest.mark.parametrize(
    ("respond", "message"),
    [
        (lambda request: (401, {"error": "bad key"}), "refused the API key"),
        (lambda request: (200, "<!doctype html><p>Welcome"), "HTML page"),
        (lambda request: (200, {"error": "out of memory"}), "out of memory"),
        (lambda request: (200, {"status": "ok"}), "no text"),
        (openai(lambda prompt: ""), "only empty"),
        (openai(lambda prompt: None), "only empty"),
        (openai(lambda prompt: "hi", models=["a", "b"]), "--model: a, b"),
    ],
)
def test_a_suspect_that_cannot_be_queried_is_an_error_and_sees_no_trigger(scripted, respond, message):
    with running(respond) as server, pytest.raises(api.CLMTracingError, match=message):
        scripted.trace(server.url)
    assert api.traces(scripted.workspace, "w") == []
    assert message == "only empty" or not triggers_seen(scripted, server)


def test_a_suspect_that_fails_on_triggers_alone_is_not_cleared(scripted):
    def respond(request):
        return (400, {"error": "blocked"}) if prompt_of(request) in scripted.triggers else openai(str)(request)

    with running(respond) as server, pytest.raises(api.CLMTracingError, match="blocked"):
        scripted.trace(server.url)
    assert len(api.show(scripted.workspace, "w").exposures) == 3


def test_a_dead_port_is_an_error(scripted):
    with running(None) as server:
        pass
    with pytest.raises(api.CLMTracingError, match="cannot be reached"):
        scripted.trace(server.url)
