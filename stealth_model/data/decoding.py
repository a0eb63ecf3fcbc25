"""Lines of text from bytes, with any line ends."""

import codecs
import io
import json
from collections.abc import Iterator
from itertools import chain
from typing import BinaryIO

from stealth_model.data.options import Reading
from stealth_model.data.sources import chunks_of, peek
from stealth_model.errors import StealthError

MAX_LINE_CHARACTERS = 32 * 2**20

# With every encoding that it knows, chardet takes some English files for DOS or Mac ones.
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp932", "cp949"]
_ENCODINGS += ["gb18030", *(f"cp{page}" for page in range(1250, 1257))]


def text_lines(stream: BinaryIO, reading: Reading, limit: int | None = None) -> Iterator[str]:
    """Lines with their ends. `limit` is that of a JSON document, which is often one line."""
    lines = _split(_decoded(stream, reading), limit or MAX_LINE_CHARACTERS)
    for number, line in enumerate(lines, start=1):
        if line is None:
            size = "JSON of over 64 MiB" if limit else "over 32 MiB"
            raise StealthError(f"Line {number} of {reading.name} is {size}. Split it.")
        yield line


def salvaged_lines(stream: BinaryIO, name: str) -> Iterator[str | None]:
    """Lines of JSON whose damage must stay in its line. An overlong one comes as None."""
    head, stream = peek(stream, 4, name)
    decoded = codecs.iterdecode(chunks_of(stream, name), json.detect_encoding(head), "replace")
    return _split(decoded, MAX_LINE_CHARACTERS)


def _decoded(stream: BinaryIO, reading: Reading) -> Iterator[str]:
    chunks, encoding = chunks_of(stream, reading.name), reading.options.get("text_encoding")
    reading.encoding = encoding or "ascii"
    if not encoding:
        for sample in chunks:
            if not sample.isascii() or b"\0" in sample:  # until then, every encoding agrees
                break
            yield sample.decode()
        else:
            return
        while _is_cut_short(sample) and (more := next(chunks, b"")):
            sample += more
        reading.encoding, chunks = _encoding(sample, reading.name), chain([sample], chunks)
    try:
        yield from codecs.iterdecode(chunks, reading.encoding)
    except UnicodeError:
        raise StealthError(
            f"{reading.name} is not all {reading.encoding}. "
            "Save it as UTF-8, or give `text_encoding`."
        ) from None


def _is_cut_short(sample: bytes) -> bool:
    """A pipe can pause inside a line, or inside a character of UTF-32."""
    whole = b"\n" in sample[-4:] and not (b"\0" in sample and len(sample) % 4)
    return len(sample) < 4096 and not whole


def _encoding(sample: bytes, name: str) -> str:
    """A few words fit many code pages, so only Unicode and Windows-1252 are read unasked."""
    import chardet

    found = chardet.detect(sample, include_encodings=_ENCODINGS, compat_names=False)["encoding"]
    if found and found.startswith("utf"):
        return found
    western = found and sample.decode(found, "replace") == sample.decode("cp1252", "replace")
    accented = (line for line in sample.splitlines() if not line.isascii())
    if western and all("\ufffd" in line.decode(errors="replace") for line in accented):  # no UTF-8
        return "cp1252"
    likely = f', which may be `text_encoding="{found}"`' if found and not western else ""
    raise StealthError(
        f"{name} is not plainly in one encoding. Save it as UTF-8, or give its own"
        f"{likely or ' with `text_encoding`'}."
    )


def _split(chunks: Iterator[str], limit: int) -> Iterator[str | None]:
    parts: list[str] = []
    size = 0
    for piece in _pieces(chunks):
        if size <= limit:
            size += len(piece.rstrip("\r\n"))
            parts.append(piece)
            if size > limit:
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
