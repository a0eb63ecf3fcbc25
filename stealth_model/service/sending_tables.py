"""Sending a whole table, and writing it again with its answers, so that a kill loses nothing."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice, tee
from pathlib import Path
from typing import BinaryIO

from stealth_model._io import ContentCache, resumable_file
from stealth_model.answers.formats import Joined, JsonLines
from stealth_model.answers.results import Result, Tally
from stealth_model.coding.code_set import CodeSet
from stealth_model.coding.filing import Filing
from stealth_model.coding.handover import Handover
from stealth_model.coding.worklist import Visit
from stealth_model.coding.worklist_sheets import check_size
from stealth_model.data.sender_table import Cells, SenderTable
from stealth_model.progress import Progress
from stealth_model.service.sending import Row, Sending


@dataclass(frozen=True)
class TableJob:
    table: SenderTable
    lines: Callable[[Cells, Result], bytes]
    """What the output needs of a row. Only this is kept for a repeat, and never a whole record."""
    file: Callable[[Iterable[bytes]], Iterable[bytes]]
    header: bytes = b""

    @classmethod
    def joined(cls, table: SenderTable, layout: JsonLines) -> "TableJob":
        joined = Joined(table.columns, layout)
        return cls(table, joined.lines, partial(chain, [joined.header()]), joined.header())

    @classmethod
    def handed_over(
        cls,
        table: SenderTable,
        out: Path,
        filing: Filing,
        code_set: CodeSet,
        note: Callable[[str], None],
    ) -> "TableJob":
        """Whatever would stop the file from being written is found before anything is sent."""

        def visits(results: Iterable[Result]) -> Iterator[Visit]:
            for result, (text, cells) in zip(results, rows, strict=True):
                yield Visit(
                    cells, text, result.quoting(text) if result.codes is not None else result
                )

        handover = Handover(out, table.columns, filing, code_set, visits, note)
        if not handover.is_fhir:
            check_size(table.length or 0)
        rows = list(table.rows)
        if handover.is_fhir:
            filing.check(table.columns, (cells for _, cells in rows))
        held = replace(table, rows=iter(rows), length=len(rows))
        return cls(held, lambda _, result: handover.line(result), handover.file)

    def run(
        self, sending: Sending, out: Path | BinaryIO, settings: object, progress: Progress | None
    ) -> Tally:
        tally = Tally()

        def answer(batch: list[Row], cells: list[Cells]) -> bytes:
            results = list(sending.answers(batch, tally.total))
            outcomes = json.dumps(list(map(Tally.outcome, results)))
            return outcomes.encode() + b"\n" + b"".join(map(self.lines, cells, results))

        def answered(kept: ContentCache | None) -> Iterator[bytes]:
            ahead, rows = tee(self.table.rows)
            for batch in sending.batches(text for text, _ in ahead):
                own = list(islice(rows, len(batch)))
                work = partial(answer, batch, [cells for _, cells in own])
                if kept:
                    hits, chunk = kept.hits, kept.get([tally.total, own], work)
                    tally.resumed += len(batch) * (kept.hits - hits)
                else:
                    chunk = work()
                outcomes, _, lines = chunk.partition(b"\n")
                yield lines
                for outcome in json.loads(outcomes):
                    tally.add(outcome)
                if progress:
                    progress(tally.total, self.table.length)

        job = [settings, self.header]
        output = resumable_file(out, job) if isinstance(out, Path) else nullcontext((out, None))
        with output as (file, kept):
            for block in self.file(answered(kept)):
                file.write(block)
        return tally
