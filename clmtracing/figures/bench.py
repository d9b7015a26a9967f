"""Figures of the research bench."""

import html
from collections.abc import Mapping, Sequence
from itertools import cycle
from statistics import fmean

import plotly.graph_objects as go
from plotly.colors import qualitative
from plotly.subplots import make_subplots

from clmtracing.evaluation.attacks.catalogue import KINDS
from clmtracing.evaluation.results import Comparison, Survival
from clmtracing.evaluation.studies.plans import ORIGINAL
from clmtracing.evaluation.studies.summary import Entry
from clmtracing.figures.style import ACCENT, MARK, MUTED, finish

_PALETTE = (ACCENT, MARK, *qualitative.T10[2:], *qualitative.Dark2)
_PANELS_ACROSS = 4
_FLOOR = 1e-4  # for logarithmic axes
_KL_AXIS = {"title": "KL from the base", "type": "log", "dtick": 2, "tick0": 0, "range": [-3.2, 2.2]}


def survival_plot(methods: Mapping[str, Sequence[Survival]]) -> go.Figure:
    """WSR against damage as each attack gets stronger. One that leaves the weights alone is drawn against strength."""
    kinds = [kind for kind in KINDS if any(one.attack.kind == kind for some in methods.values() for one in some)]
    across = max(1, min(_PANELS_ACROSS, len(kinds)))
    down = max(1, -(-len(kinds) // across))
    figure = make_subplots(down, across, subplot_titles=kinds, shared_yaxes=True, vertical_spacing=0.42 / down)
    for index, kind in enumerate(kinds):
        panel, serving = {"row": index // across + 1, "col": index % across + 1}, KINDS[kind].family == "serving"
        for (method, survivals), colour in zip(methods.items(), cycle(_PALETTE), strict=False):
            points = sorted(
                (
                    one.attack.strength if serving else max(10 * _FLOOR, one.damage.kl),
                    one.detection.wsr,
                    html.escape(f"{one.attack.label}: {one.detection.verdict}"),
                )
                for one in survivals
                if one.attack.kind == kind and one.detection.wsr is not None
            )
            if points:
                x, y, text = zip(*points, strict=True)
                style = {
                    "mode": "lines+markers",
                    "line_color": colour,
                    "marker_size": 8,
                    "opacity": 0.8,
                    "legendgroup": method,
                }
                new = all(trace.name != method for trace in figure.data)
                figure.add_scatter(x=x, y=y, text=text, name=method, showlegend=new, **style, **panel)
        axis = {"title": KINDS[kind].strength} if serving else _KL_AXIS
        figure.update_xaxes(**axis, title_font_size=11, title_standoff=4, **panel)
    figure.update_yaxes(range=[-0.08, 1.08], tickformat=".0%", dtick=0.5).update_yaxes(title="WSR", col=1)
    finish(figure.update_annotations(font_size=13), 90 + 210 * down, showlegend=len(methods) > 1)
    return figure.update_layout(legend={"yref": "container", "y": 1, "yanchor": "top"}, margin_t=80)


def cost_plot(entries: Sequence[Entry]) -> go.Figure:
    """Lower left is better."""
    shown = [entry for entry in entries if entry.method != ORIGINAL and entry.settings.can_trace]
    figure = go.Figure()
    for entry, colour in zip(shown, cycle(_PALETTE), strict=False):
        seconds = max(_FLOOR, fmean(report.seconds_each for report in entry.reports))
        marker = {"color": colour, "size": 12}
        figure.add_scatter(x=[seconds], y=[max(_FLOOR, entry.kl)], name=entry.method, mode="markers", marker=marker)
    axes = {"xaxis": "Seconds for each recipient", "yaxis": "KL from the base"}
    finish(
        figure,
        380,
        **{axis: {"title": title, "type": "log", "dtick": 1, "exponentformat": "none"} for axis, title in axes.items()},
    )
    return figure.update_layout(showlegend=True, legend={"orientation": "v", "x": 1.02, "y": 1, "yanchor": "top"})


def harm_plot(comparisons: Mapping[str, Mapping[str, Comparison]]) -> go.Figure:
    """For each method and set of problems, the change in pass@1. An interval that crosses 0 shows no harm."""
    figure, sets = go.Figure(), dict.fromkeys(name for some in comparisons.values() for name in some)
    for name, colour in zip(sets, cycle(_PALETTE), strict=False):
        changes = {method: some[name].change[1] for method, some in comparisons.items() if name in some}
        figure.add_scatter(
            x=list(changes),
            y=[change.value for change in changes.values()],
            error_y={
                "array": [change.high - change.value for change in changes.values()],
                "arrayminus": [change.value - change.low for change in changes.values()],
            },
            name=html.escape(name),
            mode="markers",
            marker={"color": colour, "size": 9},
        )
    figure.add_hline(0, line={"dash": "dot", "color": MUTED})
    axis = {"title": "Change in pass@1", "tickformat": "+.0%"}
    return finish(figure, 380, scattermode="group", scattergap=0.6, yaxis=axis, showlegend=True)
