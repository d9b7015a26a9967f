"""A verdict and its transcript."""

from collections.abc import Sequence

import streamlit as st

from clmtracing.tracing.highlights import highlighted
from clmtracing.tracing.verdict import Exchange, Verdict
from clmtracing.ui.widgets import notice

_KINDS = {"traced": "bad", "inconclusive": "warning", "no-evidence": "good"}


def show_verdict(verdict: Verdict) -> None:
    notice(_KINDS[verdict.verdict], verdict.headline, *verdict.sentences)


def show_transcript(transcript: Sequence[Exchange], reveal: bool) -> None:
    rows = []
    for exchange in transcript:
        secret = [exchange.prompt] if exchange.trigger is not None and not reveal else []
        label = "Control" if exchange.trigger is None else f"Trigger {exchange.trigger + 1}"
        reply = highlighted(exchange.error or exchange.reply or "(empty)", exchange.marks, secret)
        rows.append(
            f"<tr><td>{label}<br><small>{highlighted(exchange.route, [])}</small></td>"
            f"<td><pre>{highlighted(exchange.prompt, [], secret)}</pre></td>"
            f"<td><pre{' class=failed' if exchange.error else ''}>{reply}</pre></td></tr>"
        )
    if rows:
        st.html(f"<table class=transcript><tr><th>Query</th><th>Prompt</th><th>Reply</th></tr>{''.join(rows)}</table>")
