"""Figures of CATER's rules and of a test."""

import html

import plotly.graph_objects as go

from clmtracing.cater.findings import Finding
from clmtracing.cater.overview import Overview
from clmtracing.figures.style import ACCENT, MARK, MUTED, finish
from clmtracing.tracing.verdict import ACCUSE_BELOW

_SMALLEST_P = 1e-30


def frequency_ratios(found: Overview) -> go.Figure:
    """The paper's Figure 7: what somebody who counts words would see."""
    forms, figure = [html.escape(form, quote=False) for one in found.sets for form in one.forms], go.Figure()
    for name, colour, ratios in (
        ("An unconditional watermark", MARK, [ratio for one in found.sets for ratio in one.unconditional_ratios]),
        ("CATER", ACCENT, [ratio for one in found.sets for ratio in one.ratios]),
    ):
        figure.add_scatter(x=forms, y=ratios, name=name, mode="markers", marker={"color": colour, "size": 10})
    figure.add_hline(1, line={"color": MUTED, "dash": "dot"})
    return finish(
        figure, 380, yaxis={"title": "Clean frequency over marked", "type": "log", "dtick": 1}, xaxis_type="category"
    )


def p_value_curve(found: Finding) -> go.Figure:
    replies, exact, binomial = zip(*found.curve, strict=True)
    figure = go.Figure()
    for name, colour, values in (("The exact test", ACCENT, exact), ("The published binomial test", MUTED, binomial)):
        figure.add_scatter(x=replies, y=[max(_SMALLEST_P, p) for p in values], name=name, line_color=colour)
    figure.add_hline(ACCUSE_BELOW, line={"color": MARK, "dash": "dot"})
    axis = {"title": "p-value", "type": "log", "exponentformat": "e"}
    return finish(figure, 340, yaxis=axis, xaxis={"title": "Queries", "type": "log"})
