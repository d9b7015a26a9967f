"""Finding, loading, patching and writing models."""
