"""Figures of the scores, and of the entries chosen from them."""

from collections.abc import Mapping

import numpy as np
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from clmtracing.figures.style import ACCENT, MARK, MUTED, block_heatmap, finish
from clmtracing.selection.scores import Relevance, Scores, tile_edges
from clmtracing.selection.strategies import SelectionSummary, composite
from clmtracing.settings import Settings

_TITLES = ("S<sub>w</sub>: moved by the watermark", "S<sub>p</sub>: moved by ordinary use", "S: lower is chosen")
_MAX_POINTS = 600  # The browser draws each as an element of its own.


def score_heatmaps(scores: Scores, settings: Settings) -> go.Figure:
    """Each tensor's mean S_w and S_p, and the S of its t-th best entry, which is the bar for being chosen."""
    panels: list[dict[tuple[int, str], float]] = [{}, {}, {}]
    for tensor in scores.tensors.values():
        if relevance := tensor.relevance:
            score = composite(relevance.scores, relevance, settings)
            rank = min(settings.t, len(score)) - 1
            for panel, value in zip(panels, (*relevance.means, np.partition(score, rank)[rank]), strict=True):
                panel[tensor.block, tensor.role] = float(value)
    figure = _panels([block_heatmap(panel) for panel in panels])
    return finish(figure.update_xaxes(title="Block", tickformat="d", nticks=4), 360)


def matrix_view(scores: Scores, name: str, settings: Settings, chosen: np.ndarray) -> go.Figure:
    """One matrix as stored, in tiles of mean scores, with the chosen entries marked on S."""
    tensor = scores.tensors[name]
    rows, columns = (tile_edges(length) for length in tensor.shape)
    relevance = tensor.relevance
    grids = [*relevance.grid, composite(relevance.grid, relevance, settings)] if relevance else []
    hover = "row %{y:.0f}, column %{x:.0f}: %{z:.3g}<extra></extra>"
    figure = _panels([go.Heatmap(z=grid.astype(np.float32), x=columns, y=rows, hovertemplate=hover) for grid in grids])
    marked = np.unravel_index(_thin(chosen), tensor.shape)
    marker = {"color": MARK, "size": 3}
    figure.add_scatter(
        y=marked[0], x=marked[1], mode="markers", marker=marker, name="chosen", showlegend=False, row=1, col=3
    )
    figure.update_xaxes(title="Column", range=[0, tensor.shape[1]], showgrid=False)
    return finish(figure.update_yaxes(range=[tensor.shape[0], 0], showgrid=False), 400, yaxis_title="Row")


def score_scatter(scores: Scores, selection: Mapping[str, np.ndarray]) -> go.Figure:
    """A random sample of all entries, and the chosen ones. Scores are kept only for entries that SRW could choose."""
    scored = {name: tensor.relevance for name, tensor in scores.tensors.items() if tensor.relevance}
    groups = {
        "all entries (a sample)": ([relevance.sample for relevance in scored.values()], MUTED),
        "chosen": ([_scores_at(relevance, selection[name]) for name, relevance in scored.items()], MARK),
    }
    figure = go.Figure()
    for label, (parts, colour) in groups.items():
        watermark, performance = _thin(np.concatenate(parts, axis=1).T).T
        marker = {"color": colour, "size": 3, "opacity": 0.5}
        figure.add_scatter(x=watermark, y=performance, name=label, mode="markers", marker=marker, hoverinfo="skip")
    return finish(figure, 360, xaxis_title="S<sub>w</sub>", yaxis_title="S<sub>p</sub>", legend_itemsizing="constant")


def overlap_bars(summary: SelectionSummary) -> go.Figure:
    shares = list(summary.overlap.values())
    bars = go.Bar(y=list(summary.overlap), x=shares, orientation="h", marker_color=ACCENT, texttemplate="%{x:.1%}")
    axis = {"title": f"Share of the entries that {summary.selection} chooses", "tickformat": ".0%", "range": [0, 1]}
    return finish(go.Figure(bars), 360, xaxis=axis, bargap=0.6)


def _panels(heatmaps: list[go.Heatmap]) -> go.Figure:
    figure = make_subplots(rows=1, cols=3, subplot_titles=_TITLES, shared_yaxes=True, horizontal_spacing=0.1)
    for index, heatmap in enumerate(heatmaps):
        edge = figure.get_subplot(1, index + 1).xaxis.domain[1]
        bar = {"x": edge, "thickness": 8, "tickformat": ".3~g", "xpad": 4, "tickfont": {"size": 10}}
        figure.add_trace(heatmap.update(colorscale="Viridis", colorbar=bar), row=1, col=index + 1)
    return figure.update_annotations(font_size=13)


def _scores_at(relevance: Relevance, indices: np.ndarray) -> np.ndarray:
    places = np.searchsorted(relevance.indices, indices).clip(max=len(relevance.indices) - 1)
    return relevance.scores[:, places[relevance.indices[places] == indices]]


def _thin(points: np.ndarray) -> np.ndarray:
    return points[:: 1 + len(points) // _MAX_POINTS]
