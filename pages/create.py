from typing import get_args

import streamlit as st

from clmtracing import api
from clmtracing.api.demonstration import DEMO_MODEL
from clmtracing.jobs import queue
from clmtracing.settings import OWN_METHODS, Preset
from clmtracing.ui import jobs, session
from clmtracing.ui.forms import more_settings, rule_choice, samples_choice
from clmtracing.ui.widgets import header, reporting_errors, table
from clmtracing.watermark.codes import capacity

header("Create", "Choose a model and what its watermark is made of. Nothing is trained yet.")
workspace, job = session.workspace(), jobs.latest("create")
exists = bool(api.watermarks(workspace))

with st.expander("New watermark", expanded=not exists or "watermark" not in st.query_params):
    left, right = st.columns(2, gap="large")
    model = left.text_input("Model", DEMO_MODEL, help="A name on the Hugging Face Hub, or a folder on this machine.")
    name = right.text_input("Name", placeholder="For example, release-1")
    method = left.selectbox("Method", OWN_METHODS, help=api.Settings.model_fields["method"].description)
    presets = [preset for preset in get_args(Preset) if preset != "paper" or method == "per-recipient"]
    preset = right.selectbox("Preset", presets, help=api.Settings.model_fields["preset"].description)
    defaults = api.Settings(method=method, preset=preset)
    with reporting_errors():
        with left:
            rule = rule_choice(defaults)
        with right:
            samples = samples_choice(workspace)
        length = left.number_input(
            "Code length", 3, 48, defaults.code_length, help="In words; in letters per recipient."
        )
        settings = api.Settings.model_validate(
            {"method": method, "preset": preset, "rule": rule, "samples": samples, "code_length": length}
            | more_settings(defaults)
        )
        right.metric(
            f"Recipients that a {settings.code_bits:.0f}-bit code supports",
            f"{capacity(settings.code_bits):,}" if settings.code_bits < 80 else "Over a billion",
            help="Up to this many, the chance that two names derive one code stays under one in a million.",
        )
        if settings.code_bits < 40:
            st.warning("A code this short can seldom match well enough to name anybody.")
        if st.button("Create", type="primary", disabled=jobs.busy(job)):
            api.require_free_name(workspace, name)
            queue.submit(workspace, "create", {"model": model.strip(), "name": name, "settings": settings}, "downloads")
            st.session_state["creating"] = True
            st.rerun()

jobs.watch(job)
if job and job.result and st.session_state.pop("creating", False):
    session.switch_to(job.result["name"])
    st.rerun()

if exists:
    watermark = session.current_watermark()
    st.subheader("Triggers and negatives", anchor=False)
    st.text(f"{watermark.name}: {watermark.settings.method} on {watermark.base.source}")
    st.caption("A trigger draws a recipient's code out of their copy. A negative looks like one, and must not.")
    if st.toggle("Show secrets"):
        table(api.preview(workspace, watermark.name))
    session.next_step(watermark)
    if not watermark.recipient_count and (menu := st.popover("Delete this watermark")).button("Yes, delete it"):
        api.delete(workspace, watermark.name)
        st.rerun()
