"""What leakers do to a copy. An attack sees only weights and replies, so each works on every method."""
