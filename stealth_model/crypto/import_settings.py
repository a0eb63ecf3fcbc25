"""How another tool wrote its output, and so where each part of a message is."""

from dataclasses import dataclass
from typing import Literal

from stealth_model.crypto.encodings import Encoding
from stealth_model.crypto.foreign_keys import KEY_ID_COLUMNS
from stealth_model.crypto.schemes import FERNET_HEADER_BYTES, Scheme, describe_sizes
from stealth_model.data.tables import Table
from stealth_model.errors import UsageError

Layout = dict[str, int | None]
"""The joined parts in order, with their sizes. The ciphertext, None, takes the rest."""

_USUAL_COLUMNS = {
    "nonce": ("nonce", "iv"),
    "tag": ("tag", "mac", "authtag", "auth_tag", "auth tag"),
    "aad": ("aad", "associated_data", "associated data"),
    "key_id": KEY_ID_COLUMNS,
}


@dataclass(frozen=True, kw_only=True)
class ImportSettings:
    """How the other tool wrote its output. Columns with the usual names are found unasked.

    `layout` orders the parts that are joined in the ciphertext's column, as in
    "nonce+ciphertext+tag", and the `*_bytes` give their sizes. `nonce` is that of every message,
    where the file holds none. `lines` says whether a file's lines are one wrapped message.
    `clear_ids` lets a column of ids be imported with no key, and so unsealed.
    """

    scheme: str
    encoding: Encoding | Literal["auto"] = "auto"
    column: str | None = None
    id_column: str | None = None
    nonce_column: str | None = None
    tag_column: str | None = None
    aad_column: str | None = None
    aad_encoding: Encoding | Literal["text"] | None = None
    key_id_column: str | None = None
    layout: str | None = None
    nonce_bytes: int | None = None
    tag_bytes: int | None = None
    aad_bytes: int | None = None
    nonce: bytes | None = None
    nonce_encoding: Encoding | None = None
    lines: Literal["joined", "separate"] | None = None
    clear_ids: bool = False


def part_columns(table: Table, settings: ImportSettings, scheme: Scheme) -> dict[str, str]:
    has = {"nonce": scheme.nonce_bytes, "tag": scheme.tag_bytes, "aad": scheme.tag_bytes}
    joined = (settings.layout or "").split("+")
    columns = {}
    for part, usual in _USUAL_COLUMNS.items():
        asked = getattr(settings, f"{part}_column")
        placed = asked or part in joined or getattr(settings, f"{part}_bytes", None)
        if not has.get(part, True):
            if placed:
                raise UsageError(f"{scheme.name} has no {part}. Check `scheme`, or leave it out.")
        elif scheme.name == "fernet" and part in has:
            if placed or settings.layout or settings.nonce is not None:
                raise UsageError("A Fernet token holds all its parts. Give `scheme` alone.")
        elif asked and part in joined:
            raise UsageError(f"The {part} is both in `layout` and in a column. Choose one.")
        elif asked:
            columns[part] = table.require(asked)
        elif part not in joined and (found := table.find_any(usual)):
            columns[part] = found
    return columns


def joined_layout(settings: ImportSettings, scheme: Scheme, columns: dict[str, str]) -> Layout:
    sizes = {
        "nonce": scheme.nonce_bytes if settings.nonce_bytes is None else settings.nonce_bytes,
        "aad": settings.aad_bytes or 0,
        "ciphertext": None,
        "tag": scheme.tag_bytes if settings.tag_bytes is None else settings.tag_bytes,
    }
    if settings.layout is not None:
        order = settings.layout.split("+")
        if "ciphertext" not in order or len(set(order) & set(sizes)) != len(order):
            raise UsageError(
                "`layout` joins ciphertext and any of nonce, tag and aad with +, each once. "
                "Write it as in nonce+ciphertext+tag."
            )
        if "aad" in order and not settings.aad_bytes:
            raise UsageError("`layout` has aad but not its size. Give `aad_bytes`.")
    elif scheme.name == "fernet":
        order, sizes["aad"] = ["aad", "nonce", "ciphertext", "tag"], FERNET_HEADER_BYTES
    elif scheme.name == "aes-siv":  # RFC 5297 puts the tag first, and needs no nonce
        order = ["nonce"] * bool(settings.nonce_bytes) + ["aad", "tag", "ciphertext"]
    else:
        order = list(sizes)
    apart = set(columns)
    if settings.nonce is not None:
        _check_given_nonce(settings.nonce, settings, scheme, columns)
        apart.add("nonce")
    layout = {part: sizes[part] for part in order if part not in apart and sizes[part] != 0}
    for part, allowed in (("nonce", scheme.nonce_sizes), ("tag", scheme.tag_sizes)):
        if part not in apart and layout.get(part, 0) not in allowed:
            raise UsageError(
                f"{scheme.name} needs a {part} of {describe_sizes(allowed)} bytes. "
                f"Check `{part}_bytes`, `{part}_column` and `layout`."
            )
    return layout


def _check_given_nonce(
    nonce: bytes, settings: ImportSettings, scheme: Scheme, columns: dict[str, str]
) -> None:
    if "nonce" in columns or "nonce" in (settings.layout or "") or settings.nonce_bytes:
        raise UsageError(
            "`nonce` is given, but a column, `layout` or `nonce_bytes` has one too. Choose one."
        )
    if len(nonce) not in scheme.nonce_sizes:
        raise UsageError(
            f"`nonce` has {len(nonce)} bytes, and {scheme.name} takes "
            f"{describe_sizes(scheme.nonce_sizes)}. Check it and `scheme`."
        )
