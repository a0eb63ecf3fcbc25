"""For every command that reads a table: the options that say how, and a line on what was read."""

import functools
import inspect
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated, Any, cast

import typer

from stealth_model.data.options import FileFormat, Quoting, Reading, ReadOptions, reading_with

_OPTIONS = {
    "file_format": (FileFormat, "The format, where the file does not show it."),
    "text_encoding": (str, "How the text is stored, such as utf-8 or cp1250."),
    "sheet": (str, "The workbook's sheet, by name."),
    "header_row": (
        int,
        "The line that names the columns. With 0 there is none: they are 1, 2, ...",
    ),
    "separator": (str, "The mark between cells, such as ;"),
    "quoting": (Quoting, "With none, a quote mark is part of the text."),
}
# Rows stream, so the ids that are held to find repeats need a bound: about 70 MB.
_IDS_HELD = 1_000_000


def reading_tables(command: Callable[..., Any]) -> Callable[..., Any]:
    """`command`, with options that apply to each table that it reads."""

    @functools.wraps(command)
    def run(**arguments: Any) -> Any:
        options = cast(ReadOptions, {name: arguments.pop(name) for name in _OPTIONS})
        reporter = _Reporter()
        with reading_with(options, reporter):
            result = command(**arguments)
        reporter.report_unfinished()
        return result

    signature = inspect.signature(command, eval_str=True)
    added = [_parameter(name, kind, help_) for name, (kind, help_) in _OPTIONS.items()]
    parameters = [*signature.parameters.values(), *added]
    run.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {one.name: one.annotation for one in parameters}
    return run


def _parameter(name: str, kind: Any, help_: str) -> inspect.Parameter:
    option = typer.Option(help=help_, rich_help_panel="Reading tables")
    annotation = Annotated[kind | None, option]
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )


@dataclass
class _Watched:
    reading: Reading
    id_hashes: set[int] = field(default_factory=set)
    repeats: int = 0
    first_repeat: int = 0


class _Reporter:
    def __init__(self) -> None:
        self._open: dict[int, _Watched] = {}
        self._said: set[str] = set()

    def row_read(self, reading: Reading, row_id: str) -> None:
        watched = self._open.get(id(reading)) or self._open.setdefault(
            id(reading), _Watched(reading)
        )
        if hash(row_id) in watched.id_hashes:
            watched.repeats += 1
            watched.first_repeat = watched.first_repeat or reading.rows
        elif reading.id_column and len(watched.id_hashes) < _IDS_HELD:
            watched.id_hashes.add(hash(row_id))

    def finished(self, reading: Reading) -> None:
        self._report(self._open.pop(id(reading), _Watched(reading)), "Read")

    def report_unfinished(self) -> None:
        for watched in self._open.values():
            self._report(watched, "Read the start of")

    def _report(self, watched: _Watched, verb: str) -> None:
        from tqdm import tqdm

        lines = [f"{verb} {watched.reading.name}: {_described(watched.reading)}."]
        if watched.repeats:
            lines.append(
                f"warning: Rows of {watched.reading.name} that repeat an earlier id: "
                f"{watched.repeats:,}. The first is row {watched.first_repeat:,}. All are read."
            )
        for line in lines:
            if line not in self._said:  # some commands read a file twice
                self._said.add(line)
                tqdm.write(line, file=sys.stderr)  # above any progress bar


def _described(reading: Reading) -> str:
    parts = [
        reading.file_format,
        reading.encoding,
        reading.separator and f"separator {reading.separator!r}",
        reading.sheet and f"sheet {reading.sheet!r}",
        reading.file_format != "text" and f"text in {reading.text_column!r}",
        f"ids in {reading.id_column!r}" if reading.id_column else "ids by row number",
        f"{reading.rows:,} row{'s' * (reading.rows != 1)}",
        f"{reading.skipped:,} line{'s' * (reading.skipped != 1)} skipped",
    ]
    return ", ".join(part for part in parts if part)
