"""The larger parts of the Create and Trace forms."""

import json
from typing import get_args

import streamlit as st

from clmtracing import api
from clmtracing.records import SUFFIXES
from clmtracing.tracing.suspects.options import ProtocolName
from clmtracing.watermark.rules import PAPER_RULE

_RULES = {"secret": "Secret: drawn for this watermark", "paper": "The paper's (public)", "custom": "My own"}
_SOURCES = ("Python's standard library (no download)", "A hub data set, or a file on this machine", "Upload a file")
_NUMBERS = (
    "triggers",
    "natural",
    "negatives",
    "alphabet_size",
    "sample_count",
    "sample_tokens",
    "t",
    "score_steps",
    "steps",
    "drift_budget",
    "learning_rate",
    "rho",
)
_LIMITS = ("timeout", "total_time", "retries", "max_requests", "per_minute", "max_reply_bytes")
_SWITCHES = ("wrappers", "trust_remote_code")


def rule_choice(defaults: api.Settings) -> str:
    choice = st.selectbox("Trigger rule", _RULES, list(_RULES).index(defaults.rule), format_func=_RULES.__getitem__)
    if choice != "custom":
        return choice
    st.caption("A trigger is these segments, each drawn at random from its characters, and then the instruction.")
    segments = st.data_editor([segment.model_dump() for segment in PAPER_RULE.segments], num_rows="dynamic")
    return json.dumps({"segments": segments, "instruction": st.text_input("Instruction", type="password")})


def samples_choice(workspace: api.Workspace) -> str | None:
    help_text = "Ordinary use, on which a copy is held close to the base: Alpaca, ShareGPT or plain text."
    source = _SOURCES.index(st.selectbox("Regularisation samples", _SOURCES, help=help_text))
    if source == 0:
        return None
    if source == 1:
        return st.text_input("Data set or file").strip()
    upload = st.file_uploader("Samples", sorted(SUFFIXES))
    return str(workspace.keep(upload.name, upload.getvalue())) if upload else ""


def more_settings(defaults: api.Settings) -> dict[str, object]:
    """The settings that the user has changed from the preset's."""
    values: dict[str, object] = {}
    with st.expander("More settings"):
        columns = st.columns(4)
        for index, name in enumerate(_NUMBERS + _SWITCHES):
            column, label = columns[index % len(columns)], name.replace("_", " ").capitalize()
            widget = column.checkbox if name in _SWITCHES else column.number_input
            values[name] = widget(
                label, value=getattr(defaults, name), help=api.Settings.model_fields[name].description
            )
    return {name: value for name, value in values.items() if value != getattr(defaults, name)}


def connection_options() -> dict[str, object]:
    fields, columns = api.Connection.model_fields, st.columns(3)
    values: dict[str, object] = {
        "protocol": columns[0].selectbox("Protocol", get_args(ProtocolName)),
        "model": columns[1].text_input("Model to ask for", help=fields["model"].description).strip() or None,
    }
    for index, name in enumerate(_LIMITS, len(values)):
        column, label = columns[index % len(columns)], name.replace("_", " ").capitalize()
        values[name] = column.number_input(label, value=fields[name].default, help=fields[name].description)
    example = '{"body": {"input": "{prompt}"}, "text": "result.0.text", "headers": {"X-Key": "{key}"}}'
    return values | {
        "template": st.text_area("A template, for any other JSON API", placeholder=example).strip() or None
    }
