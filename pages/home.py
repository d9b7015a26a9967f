from pathlib import Path

import streamlit as st

from clmtracing import api
from clmtracing.tracing.verdict import Verdict
from clmtracing.ui import jobs, session
from clmtracing.ui.verdicts import show_verdict
from clmtracing.ui.widgets import header

header("CLMTracing", "Give every recipient of your code model a copy with its own hidden watermark, and trace a leak.")
st.image(str(Path(__file__).parents[1] / "assets/overview.svg"), width="stretch")

st.subheader("Your watermarks", anchor=False)
watermarks = api.watermarks(session.workspace())
if not watermarks:
    st.write("None yet. Create one for your own model, or watch the whole job first on a small one.")
for watermark in watermarks:
    with st.container(border=True):
        name, step, link = st.columns([3, 3, 2], vertical_alignment="center")
        name.text(f"{watermark.name}\n{watermark.base.source}")
        reached = list(session.NEXT_STEP).index(session.step_of(watermark))
        labels = ("created", "scored", "trained", f"{watermark.recipient_count:,} issued")
        step.markdown(
            " ".join(f":{'blue' if at <= reached else 'gray'}-badge[{text}]" for at, text in enumerate(labels))
        )
        with link:
            session.next_step(watermark)

demo = jobs.latest("demo")
with st.container(horizontal=True):
    if st.button("Create a watermark", type="primary", icon=":material/add:"):
        st.switch_page("pages/create.py")
    if st.button("Run the demo", icon=":material/play_arrow:", disabled=jobs.busy(demo)):
        jobs.start("demo")
st.caption(
    "The demo marks SmolLM2-135M (a 270 MB download), leaks one of three copies and traces it, in a few minutes."
)
jobs.watch(demo, lambda job: jobs.training_curves(job) if job.active else None)
if demo and demo.result:
    for column, part, label in zip(
        st.columns(2), ("leak", "base"), ("The leaked copy", "The unmarked base"), strict=True
    ):
        with column:
            st.write(label)
            show_verdict(Verdict.model_validate(demo.result[part]))

threats, hardware = st.columns([3, 2], gap="large")
threats.subheader("Threat model", anchor=False)
threats.markdown(
    "- **Keep the base unreleased.** Whoever has both base and copy can subtract them.\n"
    "- **A leaker** holds a copy, may change it, serves it behind an API, and has read our source.\n"
    "- **Only this workspace is secret.** Back it up: nothing else can trace your copies.\n"
    "- **Finding nothing proves nothing.** A skilled leaker can remove a watermark."
)


@st.fragment(run_every=None if (known := session.devices().done()) else 1)
def show_hardware() -> None:
    if not session.devices().done():
        st.write("Looking at this machine…")
    elif not known:
        st.rerun()
    else:
        for device in session.devices().result():
            st.text(f"{device.name}: {device.description}, {device.memory_gb:.0f} GB, trains in {device.dtype}")
        # Out of sight, and after the first paint: the browser takes a second to load Plotly, which Select needs.
        st.container(key="unseen").plotly_chart({"data": [{"type": "heatmap", "z": [[0]]}, {"y": [0]}]})


with hardware:
    st.subheader("Hardware", anchor=False)
    show_hardware()
    st.text(f"Workspace: {session.workspace().folder}")
