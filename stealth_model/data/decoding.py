"""Lines of text from bytes in UTF-8, UTF-16, UTF-32 or Windows-1252, with any line ends."""

import codecs
import io
import re
from collections.abc import Iterator
from itertools import chain
from typing import BinaryIO

from stealth_model.data.sources import peek, read_some
from stealth_model.errors import StealthError

MAX_LINE_CHARACTERS = 32 * 2**20

_CHUNK_BYTES = 2**16
# Western text has accents among plain letters. Longer runs are Cyrillic, Greek or East Asian.
_NOT_WESTERN = re.compile(rb"[\x80-\xff]{4}|[\x81\x8d\x8f\x90\x9d]")


def text_lines(stream: BinaryIO, name: str) -> Iterator[str]:
    """Lines with their ends. Refuses an overlong line, and bytes that it would have to guess at."""
    encoding, chunks = _encoding_and_chunks(stream, name)
    decoded = _decode(chunks, encoding, name)
    for number, line in enumerate(_split(decoded), start=1):
        if line is None:
            raise StealthError(f"Line {number} of {name} is over 32 MiB. Split it.")
        yield line


def salvaged_lines(stream: BinaryIO, name: str) -> Iterator[str | None]:
    """Lines of a file whose damage must stay in its line. An overlong one comes as None."""
    encoding, chunks = _encoding_and_chunks(stream, name)
    return _split(codecs.iterdecode(chunks, encoding, "replace"))


def _encoding_and_chunks(stream: BinaryIO, name: str) -> tuple[str, Iterator[bytes]]:
    head, stream = peek(stream, 4, name)
    if head in (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE):
        encoding = "utf-32"
    elif head[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
        encoding = "utf-16"
    elif re.fullmatch(rb"([^\0]\0){2}", head):
        encoding = "utf-16-le"
    elif re.fullmatch(rb"(\0[^\0]){2}", head):
        encoding = "utf-16-be"
    else:
        encoding = "utf-8"
    return encoding, iter(lambda: read_some(stream, _CHUNK_BYTES, name), b"")


def _decode(chunks: Iterator[bytes], encoding: str, name: str) -> Iterator[str]:
    """ASCII is the same in UTF-8 and Windows-1252, so the choice waits for the first accent."""
    decoder = codecs.getincrementaldecoder(encoding)()
    undecided = encoding == "utf-8"
    for chunk in chain(chunks, [b""]):
        try:
            text = decoder.decode(chunk, final=not chunk)
        except UnicodeDecodeError as error:
            undecoded = bytes(error.object)
            break
        undecided = undecided and text.isascii()
        yield text
    else:
        return
    if not undecided or not undecoded.decode(errors="ignore").isascii():
        raise _unknown_encoding(name)
    for chunk in chain([undecoded], chunks):
        if _NOT_WESTERN.search(chunk):
            raise _unknown_encoding(name)
        yield chunk.decode("cp1252")


def _unknown_encoding(name: str) -> StealthError:
    return StealthError(
        f"{name} is not text in one encoding (UTF-8, UTF-16 or Windows-1252). Save it as UTF-8."
    )


def _split(chunks: Iterator[str]) -> Iterator[str | None]:
    parts: list[str] = []
    size = 0
    for piece in _pieces(chunks):
        if size <= MAX_LINE_CHARACTERS:
            size += len(piece)
            parts.append(piece)
            if size > MAX_LINE_CHARACTERS:
                parts.clear()
                yield None
        if piece.endswith(("\n", "\r")):
            if parts:
                yield "".join(parts).lstrip("\ufeff")  # joined files can have a BOM each
            parts, size = [], 0
    if parts:
        yield "".join(parts).lstrip("\ufeff")


def _pieces(chunks: Iterator[str]) -> Iterator[str]:
    """Chunks cut after each line end. `str.splitlines` would also cut at U+2028 and others."""
    held = ""
    for chunk in chunks:
        chunk = held + chunk
        held = "\r" if chunk.endswith("\r") else ""  # the next chunk may start with its \n
        yield from io.StringIO(chunk.removesuffix(held), newline="")
    if held:
        yield held
