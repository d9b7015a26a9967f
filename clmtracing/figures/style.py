"""Colours and layout that read well on light and on dark."""

from collections.abc import Mapping
from typing import Any

import plotly.graph_objects as go

ACCENT, MARK, MUTED = "#4f6bed", "#f0643c", "#8a93a3"


def finish(figure: go.Figure, height: int, **layout: Any) -> go.Figure:
    legend = {"orientation": "h", "y": 1.02, "yanchor": "bottom", "x": 0}
    return figure.update_layout(height=height, margin={"l": 10, "r": 10, "t": 36, "b": 10}, legend=legend, **layout)


def block_heatmap(values: Mapping[tuple[int, str], float], **style: Any) -> go.Heatmap:
    """One cell for each (block, module)."""
    blocks, roles = sorted({block for block, _ in values}), list(dict.fromkeys(role for _, role in values))
    cells = [[values.get((block, role)) for block in blocks] for role in roles]
    hover = "block %{x}, %{y}: %{z:.3g}<extra></extra>"
    return go.Heatmap(z=cells, x=blocks, y=roles, xgap=1, ygap=1, hovertemplate=hover, hoverongaps=False, **style)
