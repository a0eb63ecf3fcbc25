"""Notes that fill a file each, and telling such a file from a list with a message on each line."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice, pairwise
from pathlib import Path

from stealth_model.data.decoding import MAX_LINE_CHARACTERS, text_lines
from stealth_model.data.options import ReadState
from stealth_model.data.sources import Source, open_source
from stealth_model.data.tables import Table, fold
from stealth_model.errors import StealthError

_LINES_SEEN = 1000
_ASSESSMENTS = r"assessment(?: ?(?:and|&|/) ?plan)?|a[/&]p|impression|(?:\w+ )?diagnos[ei]s"
_OTHER_SECTIONS = (
    r"chief complaint|cc|hpi|history of present illness|(?:past |medical |family |social )*history"
    r"|pmhx?|fhx?|review of systems|ros|(?:physical )?exam(?:ination)?|subjective|objective|plan"
    r"|medications|hospital course"
)
_HEADING = re.compile(rf"[#*\s]*(?:({_ASSESSMENTS})|({_OTHER_SECTIONS}))[*\s]*(?::|$)", re.I)
_UNFINISHED = re.compile(
    r"(?:[,:]|\b(?:denies|denied|no|without|negative for|history of|rule out|any|and|n?or))$", re.I
)


def is_folder(source: Source) -> bool:
    return isinstance(source, str | os.PathLike) and str(source) != "-" and Path(source).is_dir()


def folder_table(reading: ReadState, folder: Path) -> Table:
    """A row for each .txt file in or under `folder`, whose id is its path without the ending."""
    found = [
        Path(parent, name).relative_to(folder)
        for parent, _, names in os.walk(folder, onerror=_refuse_folder)
        for name in names
    ]
    shown = [path for path in found if not any(part.startswith(".") for part in path.parts)]
    notes = sorted((path for path in shown if path.suffix.lower() == ".txt"), key=_by_number)
    if not notes:
        raise StealthError(
            f"Cannot read {reading.name}: it is a folder with no .txt files. Give a table, or "
            "a folder of notes."
        )
    reading.file_format, reading.skipped = "folder", len(shown) - len(notes)

    def rows() -> Iterator[dict[str, str]]:
        for path in notes:
            with open_source(folder / path) as (stream, name):
                note = _whole(name, text_lines(stream, replace(reading, name=name)))
            yield {"id": path.with_suffix("").as_posix(), "text": note}

    return Table(reading.name, ["id", "text"], rows(), reading=reading)


def note_table(reading: ReadState, lines: Iterator[str]) -> Table:
    reading.file_format, note = "note", _whole(reading.name, lines)
    return Table(reading.name, ["text"], iter([{"text": note}] * bool(note)), reading=reading)


def is_one_note(reading: ReadState, lines: Iterator[str]) -> bool:
    """Whether a text has one visit's sections. Refuses one that may be a note, or may be a list.

    Cut into lines, "denies" and the "chest pain" under it would give the patient chest pain.
    """
    head = list(islice(lines, min(_LINES_SEEN, reading.arrived)))
    used = [line.strip() for line in head if line.strip()]
    headings = list(filter(None, map(_HEADING.match, used)))
    names = {fold(heading[1] or heading[2]) for heading in headings}
    is_whole = len(head) < min(_LINES_SEEN, reading.arrived)
    if is_whole and 1 < len(names) == len(headings) and any(one[1] for one in headings):
        return True
    pairs = list(pairwise(used))
    has_sentences = any(line.endswith(".") for line in used)
    wrapped = sum(above[-1].isalnum() and below[0].islower() for above, below in pairs)
    is_wrapped = has_sentences and 4 * wrapped >= len(pairs)
    if pairs and (headings or is_wrapped or any(_UNFINISHED.search(one) for one, _ in pairs)):
        raise StealthError(
            f"{reading.name} could be one note, or a message on each line. "
            'Give `file_format="note"` or `file_format="text"`.'
        )
    return False


def _whole(name: str, lines: Iterator[str]) -> str:
    held, size = [], 0
    for line in lines:
        if (size := size + len(line)) > MAX_LINE_CHARACTERS:
            raise StealthError(f"{name} is over 32 MiB, which is too long for one note. Split it.")
        held.append(line.rstrip("\r\n"))
    return "\n".join(held).strip()


def _by_number(path: Path) -> tuple[str, Path]:
    """Note 2 comes before note 10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), path.as_posix().casefold()), path


def _refuse_folder(error: OSError) -> None:
    raise StealthError(f"Cannot read {error.filename}: {error.strerror}. Check its permissions.")
