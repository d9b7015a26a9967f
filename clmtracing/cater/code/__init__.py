"""CATER for Python: forms that mean the same, in their syntactic context."""
