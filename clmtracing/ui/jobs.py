"""A job on a page. Its state is all in the workspace, so any tab shows the same."""

import re
from collections.abc import Callable

import streamlit as st

from clmtracing import figures
from clmtracing.jobs import queue
from clmtracing.ui import session
from clmtracing.ui.widgets import duration, notice
from clmtracing.workspace.jobs import Job, job_events

_POLL_SECONDS = 1


def start(kind: str, subject: str = "", **arguments: object) -> None:
    """Start an API function on the chosen device."""
    device = session.device()
    start_in(device, kind, subject, **arguments, device=device)


def start_in(lane: str, kind: str, subject: str = "", **arguments: object) -> None:
    queue.submit(session.workspace(), kind, arguments, lane, subject=subject)
    st.rerun()


def named_in_link(kind: str, watermark: str) -> list[Job]:
    """The jobs whose numbers the query string holds, and any others that are under way."""
    numbers = st.query_params.get_all("job")
    found = queue.list_jobs(session.workspace(), kind, watermark)
    return [job for job in reversed(found) if job.active or str(job.id) in numbers]


def latest(kind: str, watermark: str | None = None, subject: str | None = None) -> Job | None:
    return next(iter(queue.list_jobs(session.workspace(), kind, watermark, subject, limit=1)), None)


def busy(job: Job | None) -> bool:
    return job is not None and job.active


def watch(job: Job | None, detail: Callable[[Job], object] = lambda job: None) -> None:
    """Progress and Cancel while a job is under way; its error and Resume if it stops. Its end reruns the page."""
    if job is None:
        return

    @st.fragment(run_every=_POLL_SECONDS if job.active else None)
    def live() -> None:
        now = queue.get_job(session.workspace(), job.id)
        if now.active != job.active:
            st.rerun()
        if now.active:
            _progress(now)
        elif now.state != "done":
            _stopped(now)
        detail(now)

    live()


def training_curves(job: Job) -> None:
    if events := job_events(session.workspace(), job.id):
        st.plotly_chart(figures.training_curves(events), key=f"curves {job.id}")


def describe_progress(job: Job) -> str:
    if job.state == "queued":
        return f"Waiting for its turn on {job.queue}"
    count = f": {job.done} of {job.total}" if job.total > 1 else ""
    return f"{job.stage or 'Starting'}{count}" + (
        f", about {duration(job.seconds_left)} left" if job.seconds_left else ""
    )


def _progress(job: Job) -> None:
    with st.container(border=True, horizontal=True, vertical_alignment="center"):
        # A study's stage can hold a file's name, and this label is read as Markdown.
        st.progress(
            min(1.0, job.done / max(1, job.total)), re.sub(r"[!-/:-@\[-`{-~]", r"\\\g<0>", describe_progress(job))
        )
        if st.button("Cancel", key=f"cancel {job.id}"):
            queue.cancel(session.workspace(), job.id)
            st.rerun()


def _stopped(job: Job) -> None:
    notice(
        "bad" if job.error else "neutral", f"Job {job.id} {'failed' if job.error else 'was cancelled'}", job.error or ""
    )
    if st.button("Resume", key=f"resume {job.id}", icon=":material/resume:"):
        queue.resume(session.workspace(), job.id)
        st.rerun()
