"""Any other JSON API, described by the user."""

import re
from pathlib import Path

from pydantic import BaseModel, ConfigDict, JsonValue

from clmtracing.errors import CLMTracingError
from clmtracing.files import read_text
from clmtracing.tracing.suspects.endpoint import Endpoint, Server


class Template(BaseModel):
    """Strings in `body` and `headers` may hold {prompt}, {key}, {model} and {max_tokens}."""

    model_config = ConfigDict(extra="forbid")

    body: JsonValue
    text: str
    headers: dict[str, str] | None = None


def connect(server: Server) -> Endpoint:
    options, given = server.client.options, server.client.options.template or ""
    template = Template.model_validate_json(
        given if given.lstrip().startswith("{") else read_text(Path(given).expanduser())
    )
    if _fill(template.body, {"prompt": ""}) == template.body:
        raise CLMTracingError("The template's body has no {prompt}.")
    values: dict[str, JsonValue] = {
        "key": options.secret,
        "model": options.model or "",
        "max_tokens": server.max_tokens,
    }
    headers = template.headers and {name: str(_fill(value, values)) for name, value in template.headers.items()}
    for name, value in (headers or {}).items():
        if not re.fullmatch(r"[\w-]+", name, re.ASCII) or not (value.isascii() and value.isprintable()):
            raise CLMTracingError(f"The template's header {name!r} is not one line of ASCII.")

    def ask(prompt: str) -> str:
        return server.post(server.pasted, _fill(template.body, values | {"prompt": prompt}), [template.text], headers)

    return Endpoint("template", options.model, {"template": ask})


def _fill(part: JsonValue, values: dict[str, JsonValue]) -> JsonValue:
    """Filled in after parsing and in one pass, so that a prompt can only ever be text."""
    if isinstance(part, dict):
        return {name: _fill(child, values) for name, child in part.items()}
    if isinstance(part, list):
        return [_fill(child, values) for child in part]
    if not isinstance(part, str):
        return part
    if whole := [value for name, value in values.items() if part == f"{{{name}}}"]:
        return whole[0]
    return re.sub(r"\{(\w+)\}", lambda found: str(values.get(found[1], found[0])), part)
