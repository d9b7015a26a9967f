"""The Trace page's panels for evidence and for the white-box check."""

from collections.abc import Callable, Mapping
from functools import partial

import streamlit as st

from clmtracing import api
from clmtracing.api.embedding import Summary
from clmtracing.evaluation.results import Lineage
from clmtracing.files import decode_text
from clmtracing.tracing.evidence import LIMITS
from clmtracing.tracing.evidence.bundle import verify_bundle
from clmtracing.ui import jobs, session
from clmtracing.ui.verdicts import show_verdict
from clmtracing.ui.widgets import notice, reporting_errors


def report_buttons(trace_number: int, place: str) -> None:
    files = {"report.html": "Download the report", "bundle.json": "Download the signed bundle"}
    _downloads(partial(api.report, session.workspace(), trace_number), files, f"{place} {trace_number}")
    st.caption("Both reveal the triggers that this trace used, and no other recipient.")


def commitment_panel(watermark: Summary) -> None:
    st.subheader("Publish a commitment first", anchor=False)
    st.write(
        "It fixes your base, triggers and recipients without revealing them, so that a later report can be checked. "
        "Publish both files somewhere that records the date, and again after you issue."
    )
    if watermark.uncommitted_recipients:
        st.warning(f"The last commitment lacks {watermark.uncommitted_recipients:,} recipients. Download a new one.")
    files = {"commitment.json": "Download the commitment", "public-key.pem": "Download the public key"}
    _downloads(partial(api.commit, session.workspace(), watermark.name), files, "commitment")


def verify_panel() -> None:
    st.subheader("Check a bundle", anchor=False)
    labels = ("Bundle", "Published commitment", "Published public key")
    uploads = [column.file_uploader(label) for column, label in zip(st.columns(3), labels, strict=True)]
    if all(uploads):
        with reporting_errors():
            found = verify_bundle(*(decode_text(file.getvalue(), file.name) for file in uploads if file))
            dates = f"Committed at {found.committed_at}, traced at {found.traced_at}."
            notice("good" if found.committed_before_trace else "warning", "The bundle is valid", found.suspect, dates)
            show_verdict(found)
    st.markdown("\n".join(f"- {limit}" for limit in LIMITS))


def white_box_panel(name: str) -> None:
    st.write(
        "If you hold a suspect's weights, this writes a patch into them, in memory, and sees whether the watermark "
        "fires. It recognises a model that derives from your base even if you released the base unmarked."
    )
    job = jobs.latest("white_box", name)
    with st.form("white box"):
        suspect = st.text_input("Model folder or hub name").strip()
        if st.form_submit_button("Check the weights", type="primary", disabled=jobs.busy(job)):
            jobs.start("white_box", suspect, name=name, suspect=suspect)
    jobs.watch(job)
    if job and job.result:
        found = Lineage.model_validate(job.result)
        notice("bad" if found.derived else "good", found.headline, found.suspect, *found.sentences)


def _downloads(make: Callable[[], Mapping[str, str]], labels: Mapping[str, str], key: str) -> None:
    """Nothing is made, and so nothing counts as exposed, until a button is pressed."""
    with st.container(horizontal=True):
        for file, label in labels.items():
            content = partial(lambda wanted: make()[wanted], file)
            st.download_button(label, content, file, key=f"{key} {file}", on_click="ignore", icon=":material/download:")
