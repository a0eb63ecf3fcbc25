"""Files of envelopes, a line each, read and written without holding them all."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import nullcontext

from stealth_model._io import StrPath, atomic_write
from stealth_model.crypto.envelope import BadEnvelope, Envelope, parse_envelope
from stealth_model.data.decoding import salvaged_lines
from stealth_model.data.sources import Source, open_source


def read_envelopes(source: Source) -> Iterator[Envelope | BadEnvelope]:
    """Yield one item for each line that is not blank. `source` is a path, "-" or a stream."""
    with open_source(source) as (stream, name):
        for number, line in enumerate(salvaged_lines(stream, name), start=1):
            if line is None:
                yield BadEnvelope(None, f"Line {number} is over 32 MiB. Encrypt a shorter text.")
            elif line.strip():
                envelope = parse_envelope(line)
                if isinstance(envelope, BadEnvelope) and not (envelope.id or envelope.sealed_id):
                    envelope = BadEnvelope(None, f"Line {number}: {envelope.error}")
                yield envelope


def write_envelopes(path: StrPath, envelopes: Iterable[Envelope | BadEnvelope]) -> None:
    """Write the file whole or not at all, with mode 0600. "-" is standard output."""
    piped = str(path) == "-"
    with nullcontext(sys.stdout.buffer) if piped else atomic_write(path, private=True) as file:
        for envelope in envelopes:
            file.write(f"{envelope.to_json()}\n".encode())
            if piped:
                file.flush()  # the next row may be long in coming
