"""A model run on this machine, so that no trigger leaves it."""

from dataclasses import dataclass

from clmtracing.checkpoints.generation import generate_text
from clmtracing.checkpoints.loading import Model


@dataclass(frozen=True)
class LocalSuspect:
    model: Model
    max_tokens: int

    @property
    def routes(self) -> list[str]:
        return ["completion", "chat"] if self.model.prompter.tokenizer.chat_template else ["completion"]

    def ask(self, prompt: str, route: str) -> str:
        wrap = self.model.prompter.chat if route == "chat" else self.model.prompter.raw
        return generate_text(self.model, [wrap(prompt)], self.max_tokens)[0]
