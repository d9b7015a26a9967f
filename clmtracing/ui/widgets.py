"""Small widgets. Streamlit reads most strings as Markdown, so names, replies and errors go through these."""

import html
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from difflib import SequenceMatcher

import streamlit as st

from clmtracing import api
from clmtracing.errors import EXPECTED, explain
from clmtracing.tables import to_csv, to_latex

_PICKER_LIMIT = 200


def header(title: str, purpose: str) -> None:
    st.title(title, anchor=False)
    st.caption(purpose)


def notice(kind: str, title: str, *lines: str) -> None:
    """A box of plain text. `kind` is good, warning, bad or neutral."""
    body = "".join(f"<p>{html.escape(line)}</p>" for line in lines)
    st.html(f'<div class="notice {kind}" role="status"><strong>{html.escape(title)}</strong>{body}</div>')


def before_and_after(before: str, after: str) -> None:
    """Side by side, with the words that differ marked."""
    old, new = (re.split(r"(\W)", text) for text in (before, after))
    spans = SequenceMatcher(None, old, new).get_opcodes()
    sides = {
        "Before": [(change, "".join(old[start:end])) for change, start, end, _, _ in spans],
        "After": [(change, "".join(new[start:end])) for change, _, _, start, end in spans],
    }
    for column, (title, parts) in zip(st.columns(2), sides.items(), strict=True):
        shown = (
            html.escape(text) if kind == "equal" else f"<mark>{html.escape(text)}</mark>"
            for kind, text in parts
            if text
        )
        column.write(title)
        column.html(f'<pre class="rewritten">{"".join(shown)}</pre>')


def show_error(error: BaseException) -> None:
    notice("bad", "That did not work", explain(error))


@contextmanager
def reporting_errors() -> Iterator[None]:
    """Show bad input's message in place, and let the rest of the page go on."""
    try:
        yield
    except EXPECTED as error:
        show_error(error)


def table(rows: Sequence[Mapping[str, object]], download: str | None = None, *, latex: bool = False) -> None:
    st.dataframe(rows, hide_index=True, placeholder="")
    if not download:
        return
    with st.container(horizontal=True):
        st.download_button("Download as CSV", lambda: to_csv(rows), download, "text/csv", icon=":material/download:")
        if latex:
            name = download.replace(".csv", ".tex")
            st.download_button("Download as LaTeX", lambda: to_latex(rows), name, icon=":material/download:")


def pick_recipient(workspace: api.Workspace, name: str, count: int) -> str:
    search = st.text_input("Search recipients") if count > _PICKER_LIMIT else ""
    names = [str(found["name"]) for found in api.recipients(workspace, name, search, _PICKER_LIMIT)]
    if not names:
        st.info("No recipient matches.")
        st.stop()
    return st.selectbox("Recipient", names, width=400)


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(1, seconds):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"
