"""Loading spaCy, which is an optional extra."""

from functools import cache
from typing import Any

from clmtracing.errors import CLMTracingError


@cache
def load_tagger(name: str) -> Any:
    try:
        import spacy
    except ImportError as error:
        raise CLMTracingError("Rules for text need the `text` extra: pip install '.[text]'") from error
    try:
        return spacy.load(name, exclude=["ner"])
    except OSError as error:
        raise CLMTracingError(f"There is no spaCy model {name}: python -m spacy download en_core_web_sm") from error
