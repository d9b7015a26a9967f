"""CATER for English prose, as published."""
