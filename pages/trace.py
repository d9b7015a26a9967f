import streamlit as st

from clmtracing import api
from clmtracing.jobs.tracing import submit_trace
from clmtracing.lists import URL_HEADERS, entered_list
from clmtracing.tracing.verdict import Exchange
from clmtracing.ui import jobs, session
from clmtracing.ui.evidence import commitment_panel, report_buttons, verify_panel, white_box_panel
from clmtracing.ui.forms import connection_options
from clmtracing.ui.verdicts import show_transcript, show_verdict
from clmtracing.ui.widgets import header, reporting_errors, table
from clmtracing.workspace.jobs import Job, job_events

header("Trace", "Ask a suspect a secret trigger, and see whose code comes back.")
workspace, watermark = session.workspace(), session.current_watermark("ready", "issued")
name = watermark.name
asking, evidence, white_box = st.tabs(["Trace a suspect", "Evidence", "White-box check"])

with asking.form("trace"):
    left, right = st.columns([2, 1])
    typed = left.text_input("Suspect", placeholder="An API's URL, a model folder on this machine, or a hub name")
    key = right.text_input("API key", type="password", placeholder="Optional, never stored", autocomplete="off")
    with st.expander("A list of URLs, and more options"):
        upload = st.file_uploader("A list of URLs", ["csv", "tsv", "txt"])
        options = connection_options()
        send_all = st.checkbox("Send every trigger, to measure the WSR (the suspect then knows them all)")
        spend = st.checkbox("Allow the last unseen trigger to be used")
    if st.form_submit_button("Trace", type="primary"):
        with reporting_errors():
            connection = api.Connection.model_validate({"api_key": key, **options})
            suspects = entered_list(typed, upload, URL_HEADERS)
            started = submit_trace(workspace, name, suspects, connection, session.device, send_all, spend)
            st.query_params["job"] = [str(job.id) for job in started]


def show_live(job: Job) -> None:
    if job.result:
        show_verdict(api.Trace.model_validate(job.result))
    show_transcript([Exchange.model_validate(event) for event in job_events(workspace, job.id)], reveal)


with asking:
    with st.container(horizontal=True, vertical_alignment="center"):
        reveal = st.toggle("Show the triggers")
        unseen = watermark.settings.triggers - len(watermark.exposures)
        st.caption(f"{unseen} of {watermark.settings.triggers} have never left this machine.")
    for job in jobs.named_in_link("trace", name):
        with st.container(border=True):
            st.text(job.subject)
            jobs.watch(job, show_live)
            if job.result:
                report_buttons(job.result["id"], "live")

    st.subheader("Past traces", anchor=False)
    if past := {trace.id: trace for trace in api.traces(workspace, name, limit=200)}:
        table([trace.as_row() for trace in past.values()], "traces.csv")
        number = st.selectbox("Open a past trace", past, None, lambda key: f"{key}: {past[key].suspect}", width=500)
        if number is not None:
            show_verdict(past[number])
            show_transcript(past[number].transcript, reveal)
            report_buttons(number, "past")
    else:
        st.write("None yet. To try one, export a copy on the Issue page and give its folder here.")

with evidence:
    commitment_panel(watermark)
    verify_panel()

with white_box:
    white_box_panel(name)
