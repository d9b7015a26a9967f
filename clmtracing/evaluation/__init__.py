"""Measurements of a copy."""
