"""Lines of text from bytes, with any line ends."""

import codecs
import io
import json
from collections.abc import Iterator
from itertools import chain
from typing import BinaryIO

from stealth_model.data.options import ReadState
from stealth_model.data.sources import chunks_of, peek, stream_of
from stealth_model.errors import StealthError

MAX_LINE_CHARACTERS = 32 * 2**20

# What Windows, Excel and Macs save. Given every encoding that it knows, chardet takes English with
# one curly quote or degree sign for a DOS, Chinese or Czech file.
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "mac-roman"]
_ENCODINGS += ["cp932", "cp949", "gb18030", *(f"cp{page}" for page in range(1250, 1257))]


def text_lines(stream: BinaryIO, reading: ReadState, limit: int | None = None) -> Iterator[str]:
    """Lines with their ends. `limit` is that of a JSON document, which is often one line."""
    lines = _lines(_decoded(stream, reading), limit or MAX_LINE_CHARACTERS)
    for number, line in enumerate(lines, start=1):
        if line is None:
            size = "JSON of over 64 MiB" if limit else "over 32 MiB"
            raise StealthError(f"Line {number} of {reading.name} is {size}. Split it.")
        yield line


def salvaged_lines(stream: BinaryIO, name: str) -> Iterator[str | None]:
    """Lines of JSON whose damage must stay in its line. An overlong one comes as None."""
    head, stream = peek(stream, 4, name)
    decoded = codecs.iterdecode(chunks_of(stream, name), json.detect_encoding(head), "replace")
    return _lines(decoded, MAX_LINE_CHARACTERS)


def _decoded(stream: BinaryIO, reading: ReadState) -> Iterator[str]:
    chunks, encoding = chunks_of(stream, reading.name), reading.options.get("text_encoding")
    reading.encoding = encoding or "ascii"
    if not encoding:
        for sample in chunks:
            if not sample.isascii() or b"\0" in sample:  # until then, every encoding agrees
                break
            yield sample.decode()
        else:
            return
        if not sample[-1:].isascii():  # it may end inside a character
            sample += next(chunks, b"")
        reading.encoding, chunks = _encoding(sample, reading.name), chain([sample], chunks)
    try:
        yield from codecs.iterdecode(chunks, reading.encoding)
    except UnicodeError:
        raise StealthError(
            f"{reading.name} is not all {reading.encoding}. "
            "Save it as UTF-8, or give `text_encoding`."
        ) from None


def _encoding(sample: bytes, name: str) -> str:
    import chardet

    found = chardet.detect(sample, include_encodings=_ENCODINGS, compat_names=False)["encoding"]
    if found is None:
        raise StealthError(f"{name} is not text. Save it as UTF-8, or give `text_encoding`.")
    return found


def _lines(chunks: Iterator[str], limit: int) -> Iterator[str | None]:
    """None stands for a line of over `limit` characters."""
    recoded = stream_of(chunk.encode(errors="replace") for chunk in chunks)
    text = io.TextIOWrapper(recoded, "utf-8", newline="")
    while line := text.readline(limit + 2):
        if len(line.rstrip("\r\n")) <= limit:
            yield line.lstrip("\ufeff")  # joined files can have a BOM each
            continue
        yield None
        while line and not line.endswith(("\r", "\n")):
            line = text.readline(limit)
