"""What an audit can be told."""

from dataclasses import dataclass, fields, replace
from typing import Any, Self

from stealth_model.crypto import DEFAULT_SCHEME, get_scheme
from stealth_model.errors import UsageError

_MOST = {"bits": 128, "top_k": 256, "layers": 12, "beam": 16, "epochs": 200}


@dataclass(frozen=True)
class Settings:
    scheme: str = DEFAULT_SCHEME
    bits: int = 16
    """The most bits by which a mismatched key is off."""
    top_k: int = 5
    """The candidates that `reconstruct` prints."""
    layers: int = 2
    """Of the decoder. The paper's has 6."""
    beam: int = 2
    """The paper's is 4."""
    epochs: int | None = None
    """By default 12, and more where there are few texts."""
    targets: int = 500
    """The most held-out texts that are attacked."""
    decoder_texts: int = 50_000
    """The most known texts from which a decoder learns."""

    def __post_init__(self) -> None:
        get_scheme(self.scheme)
        for name in (field.name for field in fields(self) if field.name != "scheme"):
            value, most = getattr(self, name), _MOST.get(name, 50_000)
            least = 20 if name in ("targets", "decoder_texts") else 1
            if value is not None and not least <= value <= most:
                raise UsageError(f"{name} is {value}. Choose {least} to {most:,}.")

    @classmethod
    def quick(cls, **changes: Any) -> Self:
        """Weaker attackers and wider intervals, in a few seconds each."""
        quick = cls(bits=4, layers=1, beam=1, epochs=8, targets=100, decoder_texts=600)
        return replace(quick, **changes)
