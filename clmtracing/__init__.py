"""CLMTracing: give every recipient of a code model a copy with its own watermark, and trace a leak back to them.

The Python API is `clmtracing.api`.
"""
