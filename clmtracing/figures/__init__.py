"""Plotly figures, shared by the pages and the notebook. Their size does not grow with the model's."""

from clmtracing.figures.bench import cost_plot, harm_plot, survival_plot
from clmtracing.figures.cater import frequency_ratios, p_value_curve
from clmtracing.figures.copies import change_map, outlier_plot, probe_bars, training_curves, value_histogram
from clmtracing.figures.selection import matrix_view, overlap_bars, score_heatmaps, score_scatter

__all__ = [
    "change_map", "cost_plot", "frequency_ratios", "harm_plot", "matrix_view", "outlier_plot", "overlap_bars",
    "p_value_curve", "probe_bars", "score_heatmaps", "score_scatter", "survival_plot", "training_curves",
    "value_histogram",
]  # fmt: skip
