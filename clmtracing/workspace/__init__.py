"""Everything that the owner keeps, and must keep secret."""
