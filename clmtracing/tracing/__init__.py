"""From a suspect's replies to a verdict."""
