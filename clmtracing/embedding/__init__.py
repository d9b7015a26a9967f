"""The sparse engine, and the methods that train on it."""
