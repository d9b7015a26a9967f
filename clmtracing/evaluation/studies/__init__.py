"""Grids of methods, attacks and seeds, and the paper's tables from their results."""
