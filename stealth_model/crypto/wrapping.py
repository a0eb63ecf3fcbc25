"""One message that a tool wrapped over several lines, as `openssl enc -a` does."""

from collections.abc import Iterable, Iterator

from stealth_model.crypto.encodings import guess_encoding
from stealth_model.data.records import Record
from stealth_model.errors import StealthError

_WIDTHS = (64, 76)  # OpenSSL's, and that of MIME and the base64 program


def looks_wrapped(sample: list[Record], hold_nonces: bool) -> bool:
    """Whether a full line of base64 may run on into the next.

    Short messages often fill a line by chance. If each is to hold its nonce, they are not from
    `openssl enc`, and so only a file that is wrapped throughout counts.
    """
    lines = [record.text for record in sample if record.text]
    if len(lines) < 2 or guess_encoding(lines) == "hex" or any(":" in line for line in lines):
        return False
    width = max(map(len, lines))
    runs_on = [len(line) == width and not line.endswith("=") for line in lines[:-1]]
    return width in _WIDTHS and (all if hold_nonces else any)(runs_on)


def unwrapped(records: Iterable[Record]) -> Iterator[Record]:
    """All the lines as one record."""
    lines = [record.text for record in records if record.text]
    if not lines:
        return
    width = max(map(len, lines))
    if any(len(line) < width or line.endswith("=") for line in lines[:-1]):
        raise StealthError(
            "A message ends before the last line, so the file holds several. Write each on one "
            'line, as `openssl enc -a -A` does, and give `lines="separate"`.'
        )
    yield Record("1", "".join(lines))
