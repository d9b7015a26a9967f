"""A model run on this machine, so that no trigger leaves it."""

from dataclasses import dataclass

from clmtracing.checkpoints.generation import generate_text
from clmtracing.checkpoints.loading import Model


@dataclass(frozen=True)
class LocalSuspect:
    loaded: Model
    max_tokens: int
    protocol = "local"
    model = None

    @property
    def routes(self) -> list[str]:
        return ["completion", "chat"] if self.loaded.prompter.tokenizer.chat_template else ["completion"]

    def ask(self, prompt: str, route: str) -> str:
        wrap = self.loaded.prompter.chat if route == "chat" else self.loaded.prompter.raw
        return generate_text(self.loaded, [wrap(prompt)], self.max_tokens)[0]
