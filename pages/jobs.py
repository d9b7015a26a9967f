import streamlit as st

from clmtracing.jobs import queue
from clmtracing.ui import jobs, session
from clmtracing.ui.widgets import header, table

header("Jobs", "Heavy work runs in processes of its own, one at a time on each device.")
workspace = session.workspace()
found = {job.id: job for job in queue.list_jobs(workspace)}
if not found:
    st.info("No job has run yet. Scoring, training, exporting and tracing will show here.", icon=":material/flag:")
    st.page_link("pages/create.py", label="Create a watermark", icon=":material/arrow_forward:")
    st.stop()


@st.fragment(run_every=2 if any(job.active for job in found.values()) else None)
def show_queue() -> None:
    table(
        [
            {
                "job": job.id,
                "task": job.kind.replace("_", " "),
                "watermark": job.watermark,
                "for": job.subject,
                "queue": job.queue,
                "state": job.state,
                "detail": jobs.describe_progress(job) if job.active else job.error,
                "started": job.created,
            }
            for job in queue.list_jobs(workspace)
        ]
    )


show_queue()
number = st.selectbox("Job", found, format_func=lambda number: f"{number}: {found[number].kind}", width=400)
jobs.watch(
    found[number],
    lambda job: st.code(queue.log_tail(workspace, job.id) or "The log is empty.", language=None, wrap_lines=True),
)
