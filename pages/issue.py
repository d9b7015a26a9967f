from pathlib import Path

import streamlit as st

from clmtracing import api
from clmtracing.lists import RECIPIENT_HEADERS, entered_list
from clmtracing.tables import to_csv
from clmtracing.ui import jobs, session
from clmtracing.ui.widgets import header, notice, reporting_errors, table

SHOWN = 200

header("Issue", "Give each recipient a code, and write their copy when you hand it over.")
workspace, watermark = session.workspace(), session.current_watermark("ready", "issued")
name = watermark.name

with st.form("add"):
    left, right = st.columns(2, gap="large")
    typed = left.text_area("Recipients, one a line", height=150)
    upload = right.file_uploader("Or a list from a spreadsheet", ["csv", "tsv", "txt"])
    column = right.text_input("Column", placeholder="Found by its header; or give a name, a number or whole-line")
    skip = left.checkbox("Skip names that are already issued")
    if st.form_submit_button("Issue", type="primary"):
        with reporting_errors():
            names = entered_list(typed, upload, RECIPIENT_HEADERS, column)
            if watermark.settings.trains_each_recipient and (new := api.new_names(workspace, name, names, skip)):
                jobs.start("issue", f"{len(new):,} recipients", name=name, names=new, skip_existing=True)
            with st.spinner("Issuing"):
                notice("good", f"Issued {len(api.issue(workspace, name, names, skip_existing=skip)):,} new codes")
            watermark = api.show(workspace, name)
jobs.watch(jobs.latest("issue", name), lambda job: jobs.training_curves(job) if job.active else None)

count = watermark.recipient_count
if not count:
    st.info("Nobody has a copy yet. Add your first recipients above.", icon=":material/flag:")
    st.stop()

listing, actions = st.columns([3, 2], gap="large")
with listing:
    st.subheader(f"{count:,} recipient{'s' * (count > 1)}", anchor=False)
    found = api.recipients(workspace, name, st.text_input("Search"), SHOWN)
    table(found)
    if len(found) == SHOWN:
        st.caption(f"The first {SHOWN} are shown: search to find the others.")
    st.download_button(
        "Download all as CSV",
        lambda: to_csv(api.recipients(workspace, name)),
        "recipients.csv",
        "text/csv",
        icon=":material/download:",
    )
    session.next_step(watermark)
if not found:
    st.stop()

with actions:
    st.subheader("Hand over a copy", anchor=False)
    revoked = {str(one["name"]): bool(one["revoked"]) for one in found}
    recipient = st.selectbox("Recipient", revoked)
    export, patch = jobs.latest("export", name, recipient), jobs.latest("keep_patch", name, recipient)
    out = st.text_input("Folder to write", placeholder="A new folder on this machine").strip()
    with st.container(horizontal=True):
        exporting = st.button("Export the copy", type="primary", disabled=revoked[recipient] or jobs.busy(export))
        if st.button(
            "Prepare the patch",
            disabled=revoked[recipient] or jobs.busy(patch),
            help="It shows where the watermark is: keep it secret.",
        ):
            jobs.start_in("files", "keep_patch", recipient, name=name, recipient=recipient)
        if st.button(
            "Reinstate" if revoked[recipient] else "Revoke",
            help="A revoked recipient gets no new copy, and can still be traced.",
        ):
            api.revoke(workspace, name, recipient, undo=revoked[recipient])
            st.rerun()
    if exporting and not out:
        st.warning("Give a folder to write the copy to.")
    elif exporting:
        jobs.start("export", recipient, name=name, recipient=recipient, out=Path(out).expanduser().resolve())
    jobs.watch(export)
    if export and export.result:
        notice("good", "The copy was written and checked", export.result)
    jobs.watch(patch)
    if patch and patch.result and not revoked[recipient] and (file := workspace.folder / patch.result).exists():
        st.download_button("Download the patch", file.read_bytes, "patch.safetensors", icon=":material/download:")
