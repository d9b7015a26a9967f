"""What a page needs to know: the workspace, the hardware, and the watermark being worked on."""

from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache

import streamlit as st

from clmtracing import api
from clmtracing.api.embedding import Summary
from clmtracing.hardware import Device, find_devices

NEXT_STEP = {
    "created": ("Score its weights", "pages/select.py"),
    "scored": ("Train it", "pages/embed.py"),
    "ready": ("Issue it to recipients", "pages/issue.py"),
    "issued": ("Trace a suspect", "pages/trace.py"),
}

_workspace: api.Workspace | None = None


def begin(workspace: api.Workspace) -> None:
    global _workspace
    _workspace = workspace


def workspace() -> api.Workspace:
    """Only a guarded launch sets one, so a page that is run in any other way shows no secret."""
    if _workspace is None:
        st.error("Start this app with `clmtracing app`, which protects it with a launch token.")
        st.stop()
    return _workspace


@cache
def devices() -> Future[list[Device]]:
    return ThreadPoolExecutor(1).submit(find_devices)


def device() -> str:
    """The device chosen on the Embed page, or else the best."""
    return str(st.session_state.get("device") or devices().result()[0].name)


def step_of(watermark: Summary) -> str:
    return "issued" if watermark.recipient_count else watermark.stage


def switch_to(name: str) -> None:
    st.session_state["watermark"] = st.query_params["watermark"] = name


def current_watermark(*steps: str) -> Summary:
    """Show the picker. If the chosen watermark is at none of `steps`, say what to do next and end the page."""
    found = {one.name: one for one in api.watermarks(workspace())}
    if not found:
        st.info("There is no watermark yet. Create one first, or run the demo from Home.", icon=":material/flag:")
        st.page_link("pages/create.py", label="Create a watermark", icon=":material/arrow_forward:")
        st.stop()
    # The query string carries the choice through a refresh, and the session carries it from page to page.
    wishes = (st.query_params.get("watermark"), st.session_state.get("watermark"), list(found)[-1])
    st.session_state["picker"] = name = next(wish for wish in wishes if wish in found)
    st.sidebar.selectbox("Watermark", found, key="picker", on_change=lambda: switch_to(st.session_state["picker"]))
    if st.query_params.get("watermark") != name or st.session_state.get("watermark") != name:
        switch_to(name)
    if steps and step_of(found[name]) not in steps:
        st.info("This watermark has not reached this step yet.", icon=":material/flag:")
        next_step(found[name])
        st.stop()
    return found[name]


def next_step(watermark: Summary) -> None:
    label, page = NEXT_STEP[step_of(watermark)]
    icon = ":material/arrow_forward:"
    st.page_link(page, label=f"Next: {label.lower()}", icon=icon, query_params={"watermark": watermark.name})
