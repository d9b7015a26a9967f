import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from clmtracing import api
from clmtracing.jobs import queue
from clmtracing.jobs.tracing import submit_trace
from clmtracing.workspace.jobs import job_events
from tests import tiny
from tests.browser import wait_until
from tests.servers import openai, running


def reaches(workspace, job, *states):
    return wait_until(lambda: (found := queue.get_job(workspace, job.id)).state in states and found)


def test_a_killed_worker_fails_and_then_resumes_from_its_snapshot(workspace, tiny_base):
    api.create(workspace, str(tiny_base), "w", tiny.settings(steps=600, learning_rate=0.02))
    job = queue.submit(workspace, "train", {"name": "w"}, "cpu")
    wait_until(lambda: any(workspace.folder.rglob("*.snapshot")))
    psutil.Process(job.pid).kill()
    assert "killed" in reaches(workspace, job, "failed").error
    before = len(job_events(workspace, job.id))

    queue.resume(workspace, job.id)
    assert reaches(workspace, job, "done", "failed").result["stage"] == "ready"
    assert job_events(workspace, job.id)[before]["step"] > 10
    assert not any(workspace.folder.rglob("*.snapshot"))


def test_jobs_take_turns_in_a_queue_and_can_be_cancelled(scripted):
    workspace, release = scripted.workspace, threading.Event()
    with running(openai(lambda prompt: release.wait(60) and scripted.copy_of("leaker")(prompt))) as server:

        def submit(lane, **arguments):
            return queue.submit(workspace, "trace", {"name": "w", "suspect": server.url, **arguments}, lane)

        with ThreadPoolExecutor(4) as pool:
            (first,) = {job.id: job for job in pool.map(submit, ["one"] * 4)}.values()
        second, elsewhere = submit("one", spend_reserve=True), submit("two", device="cpu")
        for job in (first, elsewhere):
            reaches(workspace, job, "running")
        assert queue.get_job(workspace, second.id).state == "queued"

        assert queue.cancel(workspace, first.id).state == "cancelled"
        reaches(workspace, second, "running")
        assert queue.resume(workspace, first.id).state == "queued"
        release.set()
        for job in (first, second, elsewhere):
            assert reaches(workspace, job, "done", "failed").result["recipients"] == ["leaker"]


def test_a_failed_job_keeps_its_error_and_its_log(workspace):
    job = queue.submit(workspace, "create", {"model": "/no/such/folder", "name": "w"}, "downloads")
    assert reaches(workspace, job, "failed").error == "/no/such/folder is not a folder."
    assert "not a folder" in queue.log_tail(workspace, job.id)


def test_one_key_is_never_sent_to_several_hosts(scripted):
    with running(None) as first, running(None) as second, pytest.raises(api.CLMTracingError, match="several hosts"):
        submit_trace(scripted.workspace, "w", [first.url, second.url], api.Connection(api_key="secret"), str)
