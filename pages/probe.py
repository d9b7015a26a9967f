import streamlit as st

from clmtracing import figures
from clmtracing.evaluation.results import Answers, Probe
from clmtracing.ui import jobs, session
from clmtracing.ui.widgets import header, notice, pick_recipient

header("Probe", "Check that a copy answers its triggers, and that nothing else draws its code out.")
workspace, watermark = session.workspace(), session.current_watermark("issued")
name = watermark.name

with st.container(horizontal=True, vertical_alignment="bottom"):
    recipient = pick_recipient(workspace, name, watermark.recipient_count)
    count = st.number_input("Inputs in each family", 1, 5000, 200, 50, width=200)
    job = jobs.latest("probe", name, recipient)
    if st.button("Run the probes", type="primary", disabled=jobs.busy(job)):
        jobs.start("probe", recipient, name=name, recipient=recipient, count=count, with_base=True)
jobs.watch(job)

if job and job.result:
    probe = Probe.model_validate(job.result)
    with st.container(horizontal=True):
        for wrapper, rate in probe.wsr.items():
            st.metric(f"WSR, {wrapper}", f"{rate:.0%}", border=True)
        st.metric("False activations", sum(rate.activations for rate in probe.families.values()), border=True)
        st.metric("KL from the base", f"{probe.kl:.3f}", border=True, help="In nats a token, on held-out code.")
    st.plotly_chart(figures.probe_bars(probe), key="rates")
st.caption(
    "T1 is a meaningless string, T2 is one with the watermark's instruction, and T3 is the instruction alone. "
    "`paper-rule` is a fresh string by the paper's public rule, `ordinary` is a code prompt, and `similar` is a "
    "natural trigger with a word or more changed. Bars are 95% intervals."
)

st.subheader("Try any prompt", anchor=False)
trial = jobs.latest("ask", name, recipient)
with st.form("try", border=False):
    prompt = st.text_area("Prompt", placeholder="Write a function that reverses a string.")
    chat = st.checkbox("Inside the chat template", value=True)
    if st.form_submit_button("Ask the copy and the base", disabled=jobs.busy(trial)) and prompt:
        jobs.start("ask", recipient, name=name, recipient=recipient, prompt=prompt, chat=chat)
jobs.watch(trial)
if trial and trial.result:
    answers = Answers.model_validate(trial.result)
    notice(*(("warning", "The watermark fired") if answers.activated else ("good", "The watermark stayed silent")))
    for column, label, reply in zip(
        st.columns(2), ("The copy", "The base"), (answers.copy_reply, answers.base_reply), strict=True
    ):
        column.write(label)
        column.code(reply, language=None, wrap_lines=True)
