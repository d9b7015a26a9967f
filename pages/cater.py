import streamlit as st

from clmtracing import api, figures
from clmtracing.api.cater import QUERIES
from clmtracing.cater.findings import Finding
from clmtracing.jobs.tracing import submit_questioning
from clmtracing.records import SUFFIXES
from clmtracing.ui import jobs, session
from clmtracing.ui.widgets import before_and_after, header, notice, reporting_errors, table

TONES = {"imitation": "bad", "inconclusive": "warning", "no-evidence": "neutral"}

header("CATER", "Mark your API's answers, and catch a model that was trained on them.")
workspace = session.workspace()
names, fitting = api.cater_names(workspace), jobs.latest("cater_fit")

with st.expander("Fit new rules", expanded=not names), st.form("fit", border=False):
    left, right = st.columns(2, gap="large")
    corpus = left.text_input(
        "Corpus", placeholder="Your model's own answers: a file, a folder or a hub data set"
    ).strip()
    upload = left.file_uploader("Or upload one", sorted(SUFFIXES))
    new_name = right.text_input("Name")
    chosen: dict[str, object] = {"kind": right.radio("Kind", ["code", "text"], horizontal=True)}
    with right.container(horizontal=True):
        for field, least, most in (("order", 1, 3), ("set_size", 2, 4)):
            label, help_text = field.replace("_", " ").capitalize(), api.CaterSettings.model_fields[field].description
            chosen[field] = st.number_input(label, least, most, help=help_text)
    if st.form_submit_button("Fit the rules", type="primary", disabled=jobs.busy(fitting)):
        with reporting_errors():
            source = str(workspace.keep(upload.name, upload.getvalue())) if upload else corpus
            jobs.start_in("cpu", "cater_fit", corpus=source, name=new_name, settings=chosen)
jobs.watch(fitting)
if not names:
    st.stop()

name = st.sidebar.selectbox("Rules", names, len(names) - 1)
customers = api.cater_show(workspace, name).customers
customer = (
    st.sidebar.selectbox("Customer", ["", *customers], format_func=lambda one: one or "Your own rules")
    if customers
    else ""
)
listing, marking, stealth, testing = st.tabs(["Rules", "Before and after", "What an attacker sees", "Test a suspect"])

with listing:
    found = api.cater_show(workspace, name, customer, secrets=st.toggle("Show the secret rules"))
    st.caption(f"Replies that followed every rule would reach p = {found.smallest_p_value:.1g}.")
    table(found.rule_rows() or found.set_rows(), "rules.csv")

with marking, st.form("mark", border=False):
    reply = st.text_area("A reply", found.example, height=200)
    if st.form_submit_button("Mark it"):
        with reporting_errors():
            before_and_after(reply, api.cater_marker(workspace, name)(reply, customer))

with stealth:
    st.subheader("How often each form occurs", anchor=False)
    st.caption("A form that stays near 1 is as common as before, so counting gives nothing away.")
    st.plotly_chart(figures.frequency_ratios(found), key="ratios")
    st.subheader("Undecidable conditions", anchor=False)
    st.caption(
        "With few samples of a condition, a rule looks like chance. These are the counts for somebody who holds as "
        "much as the whole corpus, with the lower bound of the paper's Theorem 3.1."
    )
    table(found.undecidable_rows())

with testing:
    with st.form("verify", border=False):
        left, middle, right = st.columns([3, 2, 1])
        suspect = left.text_input("Suspect", placeholder="An API's URL, a model, or a file of saved outputs").strip()
        key = middle.text_input("API key", type="password", placeholder="Optional, never stored", autocomplete="off")
        options = {"name": name, "queries": right.number_input("Queries", 1, value=QUERIES, step=100)}
        if st.form_submit_button("Test", type="primary"):
            with reporting_errors():
                submit_questioning(
                    workspace, "cater_verify", suspect, api.Connection(api_key=key), session.device, options
                )
    jobs.watch(job := jobs.latest("cater_verify", name))
    if job and job.result:
        finding = Finding.model_validate(job.result)
        st.text(job.subject)
        notice(TONES[finding.verdict], *finding.sentences)
        st.plotly_chart(figures.p_value_curve(finding), key="curve")
