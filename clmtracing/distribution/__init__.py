"""Serving each recipient their own copy, with no copy stored."""
