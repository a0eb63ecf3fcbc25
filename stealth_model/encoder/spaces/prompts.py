"""The words that some sentence encoders expect before every text."""

from dataclasses import dataclass
from typing import Any, Self


@dataclass(frozen=True)
class Prompts:
    query: str = ""
    """Before each message."""
    document: str = ""
    """Before each corpus row."""

    @classmethod
    def of_model(cls, config: dict[str, Any]) -> Self:
        """From `config_sentence_transformers.json`. A side with none takes the default prompt."""
        named = config.get("prompts") or {}

        def first(*names: str | None) -> str:
            return next(filter(None, map(named.get, names)), "")

        default = config.get("default_prompt_name")
        return cls(first("query", default), first("document", "passage", "corpus", default))

    @property
    def differ(self) -> bool:
        return self.query != self.document
