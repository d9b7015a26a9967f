import streamlit as st

from clmtracing import api
from clmtracing.ui import jobs, session
from clmtracing.ui.widgets import duration, header

header("Embed", "Train the watermark. The job goes on if you refresh, close this tab or stop the app.")
workspace, watermark = session.workspace(), session.current_watermark("scored", "ready", "issued")
settings, job = watermark.settings, jobs.latest("train", watermark.name)
st.write(
    f"`{settings.method}`, {settings.steps:,} steps, on {settings.t:,} entries a layer from `{settings.selection}` "
    f"(α = {settings.alpha:g}, β = {settings.beta:g})."
)
if settings.trains_each_recipient:
    st.write("This method only prepares here. It trains once for each recipient, on the Issue page.")

if watermark.stage == "ready":
    st.success("The watermark is ready. Back the workspace up with `clmtracing backup FILE`.", icon=":material/check:")
    with st.container(horizontal=True):
        for check, value in watermark.checks.items():
            if check.startswith("wsr"):
                st.metric(f"WSR, {check.removeprefix('wsr ')}", f"{value:.0%}", border=True)
            else:
                label = {"kl": "KL from the base"}.get(check, check.capitalize())
                st.metric(label, f"{value:.3f}" if check == "kl" else f"{value:,.0f}", border=True)
    session.next_step(watermark)
else:
    devices = {device.name: device for device in session.devices().result()}
    choice, memory, time = st.columns(3, gap="large")
    st.session_state["device"] = choice.selectbox(
        "Device", devices, list(devices).index(session.device()), lambda name: f"{name} ({devices[name].description})"
    )
    estimate = api.estimate(workspace, watermark.name, devices[session.device()])
    memory.metric("Estimated memory", f"{estimate.memory_gb:.1f} of {devices[session.device()].memory_gb:.0f} GB")
    time.metric(f"Estimated time{' for each recipient' * settings.trains_each_recipient}", duration(estimate.seconds))
    if not estimate.fits:
        st.warning("This model will probably not fit on this device.")
    if st.button("Start training", type="primary", disabled=jobs.busy(job)):
        jobs.start("train", name=watermark.name)

jobs.watch(job, jobs.training_curves)
