"""What an audit can be told."""

from dataclasses import replace
from typing import Annotated, Any, Self

from pydantic import Field, ValidationError, model_validator
from pydantic.dataclasses import dataclass

from stealth_model.attacks.catalogue import PRINTED_CANDIDATES
from stealth_model.crypto import DEFAULT_SCHEME, get_scheme
from stealth_model.errors import UsageError

TextCount = Annotated[int, Field(ge=20, le=50_000)]


@dataclass(frozen=True, config={"extra": "forbid"})
class Settings:
    scheme: str = DEFAULT_SCHEME
    bits: Annotated[int, Field(ge=1, le=128)] = 16
    """The most bits by which a mismatched key is off."""
    top_k: Annotated[int, Field(ge=1, le=256)] = PRINTED_CANDIDATES
    """The candidates that `reconstruct` prints."""
    layers: Annotated[int, Field(ge=1, le=12)] = 2
    """Of the decoder. The paper's has 6."""
    beam: Annotated[int, Field(ge=1, le=16)] = 2
    """The paper's is 4."""
    epochs: Annotated[int, Field(ge=1, le=200)] | None = None
    """By default 12, and more where there are few texts."""
    targets: TextCount = 500
    """The most held-out texts that are attacked."""
    decoder_texts: TextCount = 50_000
    """The most known texts from which a decoder learns."""

    @model_validator(mode="wrap")
    @classmethod
    def _checked(cls, given: Any, validate: Any) -> Self:
        try:
            settings = validate(given)
        except ValidationError as error:
            first = error.errors()[0]
            raise UsageError(f"`{first['loc'][0]}` is {first['input']}. {first['msg']}.") from None
        get_scheme(settings.scheme)
        return settings

    @classmethod
    def quick(cls, **changes: Any) -> Self:
        """Weaker attackers and wider intervals, in a few seconds each."""
        quick = cls(bits=4, layers=1, beam=1, epochs=8, targets=100, decoder_texts=600)
        return replace(quick, **changes)
