import streamlit as st

from clmtracing import figures
from clmtracing.evaluation.results import Inspection
from clmtracing.ui import jobs, session
from clmtracing.ui.widgets import header, pick_recipient, table

header("Inspect", "See a copy's weights as a leaker would: do the changed ones stand out?")
workspace, watermark = session.workspace(), session.current_watermark("issued")

with st.container(horizontal=True, vertical_alignment="bottom"):
    recipient = pick_recipient(workspace, watermark.name, watermark.recipient_count)
    job = jobs.latest("inspect", watermark.name, recipient)
    if st.button("Inspect the copy", type="primary", disabled=jobs.busy(job)):
        jobs.start("inspect", recipient, name=watermark.name, recipient=recipient)
jobs.watch(job)
if not (job and job.result):
    st.stop()

found = Inspection.model_validate(job.result)
with st.container(horizontal=True):
    st.metric(
        "Changed weights", f"{found.changed:,}", border=True, help=f"{found.changed / found.parameters:.3%} of all."
    )
    st.metric("Range, changed", "{:.3g} to {:.3g}".format(*found.changed_range), border=True)
    st.metric("Range, unchanged", "{:.3g} to {:.3g}".format(*found.unchanged_range), border=True)
    st.metric("Changed within that range", f"{found.within_range:.2%}", border=True, help="The paper's Table 6.")
if found.outlying_lines:
    st.warning(
        f"{found.outlying_lines:,} rows or columns are over 10% longer than any in the base's tensor. "
        "A leaker who looks for them can find and reset them."
    )

left, right = st.columns(2, gap="large")
left.subheader("Changed against unchanged values", anchor=False)
left.plotly_chart(figures.value_histogram(found), key="values")
right.subheader("Where the changes sit", anchor=False)
right.plotly_chart(figures.change_map(found), key="places")
st.subheader("Outliers by tensor, row and column", anchor=False)
st.caption(
    "One range for a whole model hides a lot. Above the dotted line, a change exceeds all of its kind in its tensor."
)
st.plotly_chart(figures.outlier_plot(found), key="outliers")
table([tensor.model_dump(exclude={"block", "role"}) for tensor in found.tensors], "tensors.csv")
