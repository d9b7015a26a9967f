"""Regularisation samples: ordinary use, which a copy must keep answering as the base does."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from clmtracing.errors import CLMTracingError

_PAIR_FIELDS = (("instruction", "output"), ("instruction", "response"), ("prompt", "completion"))
_TEXT_FIELDS = ("text", "content", "code")
_TURN_FIELDS = ("conversations", "messages")
FIELD_NAMES = frozenset((*(asked for asked, _ in _PAIR_FIELDS), *_TEXT_FIELDS, *_TURN_FIELDS))
_ASKERS = {"human", "user"}
_ANSWERERS = {"gpt", "assistant"}


class Sample(NamedTuple):
    """A request and its answer, or plain text, which has no request."""

    request: str
    text: str

    @property
    def prompt(self) -> str:
        """What a user would send: the request, or the start of the text."""
        return self.request or "\n".join(self.text.split("\n")[:3])[:240] + "\n"


def sample_from(record: object) -> Sample | None:
    """Read one Alpaca, ShareGPT or plain-text record. One with no text gives None."""
    if isinstance(record, str):
        return _sample("", record)
    if not isinstance(record, Mapping):
        raise CLMTracingError(f"expected an object or a string, not {type(record).__name__}")
    fields = {str(name).strip().lower(): value for name, value in record.items()}
    for asked, answered in _PAIR_FIELDS:
        if asked in fields and answered in fields:
            parts = (_text(fields[asked]), _text(fields.get("input")))
            return _sample("\n\n".join(part for part in parts if part), fields[answered])
    for name in _TURN_FIELDS:
        if name in fields:
            return _first_exchange(fields[name] or [])
    for name in _TEXT_FIELDS:
        if name in fields:
            return _sample("", fields[name])
    raise CLMTracingError(
        f"its fields ({', '.join(fields)[:100]}) are not Alpaca (instruction, output), "
        "ShareGPT (conversations) or plain text (text)"
    )


def _first_exchange(turns: object) -> Sample | None:
    if isinstance(turns, str):  # A spreadsheet holds the turns as JSON in one cell.
        with suppress(ValueError):
            turns = json.loads(turns)
    if not isinstance(turns, list) or not all(isinstance(turn, Mapping) for turn in turns):
        raise CLMTracingError("a conversation must be a list of turns, each with `from` and `value`")
    request = ""
    for turn in turns:
        speaker, said = _text(turn.get("from", turn.get("role"))).lower(), turn.get("value", turn.get("content"))
        if speaker in _ASKERS:
            request = _text(said)
        elif speaker in _ANSWERERS and request:
            return _sample(request, said)
    return None


def _sample(request: str, text: object) -> Sample | None:
    return Sample(request, _text(text)) if _text(text) else None


def _text(value: object) -> str:
    return "" if value is None else str(value).replace("\r\n", "\n").replace("\r", "\n").strip()
