"""What a watermark costs a model: drift from the base, and problems that it no longer solves."""
