"""How to reach a suspect, and how much to put up with."""

import os
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from clmtracing.errors import CLMTracingError

ProtocolName = Literal["auto", "openai", "llama-cpp", "ollama", "tgi", "tabby", "anthropic", "gradio"]
API_KEY_VARIABLE = "CLMTRACING_API_KEY"


class Connection(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    protocol: ProtocolName = "auto"
    """The suspect's API, where detection gets it wrong."""
    template: str | None = Field(default=None, exclude=True, repr=False)
    """For any other JSON API: a file, or JSON text, with `body`, `text` and optionally `headers`."""
    model: str | None = None
    """The model to ask for, where the server has several; for a Gradio app, the function."""
    api_key: str = Field(default="", exclude=True, repr=False)
    """The suspect's API key; by default CLMTRACING_API_KEY. It is never stored or logged."""
    timeout: float = Field(default=60, gt=0)
    """Seconds for one request, from connecting to the last byte."""
    total_time: float = Field(default=600, gt=0)
    """Seconds for the whole trace."""
    retries: int = Field(default=3, ge=0, le=10)
    """Further tries after a dropped connection or HTTP 408, 409, 429 or 5xx."""
    max_requests: int = Field(default=120, ge=1)
    """The budget of HTTP requests, detection and retries included."""
    per_minute: float = Field(default=100, gt=0)
    """The most requests in any minute."""
    max_reply_bytes: int = Field(default=2_000_000, ge=1000)
    """The largest reply that is read."""

    @property
    def secret(self) -> str:
        key = (self.api_key or os.environ.get(API_KEY_VARIABLE, "")).strip()
        if not (key.isascii() and key.isprintable()):
            raise CLMTracingError("An API key is one line of ASCII.")
        return key
