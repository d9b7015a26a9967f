"""Figures of a training, and of the copy that it gives."""

from collections.abc import Mapping, Sequence

import numpy as np
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from clmtracing.evaluation.results import Inspection, Probe
from clmtracing.figures.style import ACCENT, MARK, MUTED, block_heatmap, finish

_CURVES = {"loss": "Loss", "wsr": "WSR on each batch", "drift": "Drift from the base"}


def training_curves(events: Sequence[Mapping[str, float]]) -> go.Figure:
    """`events` each hold a `step` and its figures. Where a training was resumed, the later value of a step stands."""
    latest = [event for _, event in sorted({event["step"]: event for event in events}.items())]
    figure = make_subplots(rows=1, cols=3, subplot_titles=list(_CURVES.values()), horizontal_spacing=0.07)
    for column, name in enumerate(_CURVES, 1):
        steps, values = ([event[field] for event in latest if name in event] for field in ("step", name))
        figure.add_scatter(x=steps, y=values, name=name, mode="lines", line_color=ACCENT, row=1, col=column)
    figure.update_yaxes(type="log", dtick=1, col=1).update_yaxes(range=[0, 1.05], tickformat=".0%", col=2)
    return finish(figure.update_xaxes(title="Step").update_annotations(font_size=13), 280, showlegend=False)


def probe_bars(probe: Probe) -> go.Figure:
    """False-activation rates with their 95% intervals."""
    figure = go.Figure()
    for label, families, colour in (("copy", probe.families, ACCENT), ("base", probe.base_families, MUTED)):
        if families:
            count, inputs, low, high = np.array([(r.activations, r.inputs, r.low, r.high) for r in families.values()]).T
            rate = count / inputs
            figure.add_scatter(
                x=[f"{family} ({found.inputs})" for family, found in families.items()],
                y=rate,
                error_y={"array": high - rate, "arrayminus": rate - low},
                name=label,
                mode="markers",
                marker={"color": colour, "size": 10},
            )
    # T3 is a single input, whose interval would flatten all the others.
    top = max(rate.high if rate.inputs > 1 else rate.activations for rate in probe.families.values()) or 1
    axis = {"title": "Inputs that set the watermark off", "tickformat": ".1%", "range": [-0.08 * top, 1.3 * top]}
    return finish(figure, 340, scattermode="group", scattergap=0.7, yaxis=axis, xaxis_title="Family (inputs)")


def value_histogram(inspection: Inspection) -> go.Figure:
    edges = np.array(inspection.bin_edges)
    centres, figure = (edges[1:] + edges[:-1]) / 2, go.Figure()
    for label, shares, colour in (
        ("unchanged", inspection.unchanged_shares, MUTED),
        ("changed", inspection.changed_shares, MARK),
    ):
        hover = "near %{customdata:.3g}: %{y:.3%}"
        figure.add_bar(y=shares, name=label, marker_color=colour, opacity=0.6, customdata=centres, hovertemplate=hover)
    ticks = list(range(0, len(centres), 10))
    axis = {"title": "Value", "tickvals": ticks, "ticktext": [f"{round(centres[tick], 2) + 0:.3g}" for tick in ticks]}
    shares_axis = {"title": "Share of entries", "type": "log", "dtick": 1, "exponentformat": "power"}
    return finish(figure, 320, barmode="overlay", bargap=0, xaxis=axis, yaxis=shares_axis)


def change_map(inspection: Inspection) -> go.Figure:
    counts = {(tensor.block, tensor.role): float(tensor.changed) for tensor in inspection.tensors}
    heatmap = block_heatmap(counts, colorscale="Viridis", zmin=0, colorbar={"thickness": 8, "title": "Entries"})
    return finish(go.Figure(heatmap), 320, xaxis={"title": "Block", "tickformat": "d", "nticks": 4})


def outlier_plot(inspection: Inspection) -> go.Figure:
    """Above the line, something that was changed is larger than anything of its kind in the base's tensor."""
    tensors, figure = inspection.tensors, go.Figure()
    for kind, colour in (("entry", MUTED), ("row", MARK), ("column", ACCENT)):
        figure.add_scatter(
            x=[tensor.block for tensor in tensors],
            y=[getattr(tensor, f"{kind}_ratio") for tensor in tensors],
            text=[tensor.role for tensor in tensors],
            name=f"largest changed {kind}",
            mode="markers",
            marker={"color": colour, "size": 8, "opacity": 0.8},
        )
    figure.add_hline(1, line={"dash": "dot", "color": MUTED})
    axis = {"title": "Times the base's largest", "type": "log", "dtick": "D2"}
    return finish(
        figure, 340, scattermode="group", xaxis={"title": "Block", "dtick": 1 + tensors[-1].block // 10}, yaxis=axis
    )
