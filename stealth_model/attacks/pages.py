"""A host that sees which pages of the index a process touches, and nothing that is in them.

The watching is real. The index lies in memory whose pages are unmapped before each message, and
Linux's page map then says which of them the search has brought back.
"""

import mmap
from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate

import numpy as np
import torch

from stealth_model.attacks.catalogue import PAGE_MAP
from stealth_model.attacks.identifying import by_signature
from stealth_model.attacks.measurement import AttackFinding, Attempt, compare
from stealth_model.attacks.sample import AuditSample
from stealth_model.attacks.settings import Settings
from stealth_model.crypto import Key, encrypt
from stealth_model.data import Record
from stealth_model.encoder import Lookup
from stealth_model.pipeline import Reconstructor
from stealth_model.retrieval import Index
from stealth_model.retrieval.hidden import HiddenSearch
from stealth_model.retrieval.manifest import IndexSettings
from stealth_model.retrieval.search import Searcher
from stealth_model.retrieval.segment import Segment
from stealth_model.retrieval.storage import StoredRows, row_line

_MOST_TARGETS = 60
_MOST_ROWS = 2000


class Watch:
    """Memory whose use can be seen, a page at a time."""

    def __init__(self) -> None:
        self._regions: list[mmap.mmap] = []
        self.seen = b""

    def hold(self, values: np.ndarray) -> np.ndarray:
        """A copy of `values` in watched memory."""
        region = mmap.mmap(-1, values.nbytes)
        # Unlike advice makes each page a mapping of its own, so a fault maps no neighbour.
        for start in range(0, len(region), 2 * mmap.PAGESIZE):
            region.madvise(mmap.MADV_RANDOM, start, mmap.PAGESIZE)
        self._regions.append(region)
        held = np.frombuffer(region, values.dtype).reshape(values.shape)
        held[...] = values
        return held

    def look(self) -> None:
        """Note which pages were used since the last look, and unmap them again."""
        with PAGE_MAP.open("rb", buffering=0) as page_map:
            for region in self._regions:
                page_map.seek(np.frombuffer(region, "u1").ctypes.data // mmap.PAGESIZE * 8)
                entries = page_map.read(-(-len(region) // mmap.PAGESIZE) * 8)
                self.seen += np.packbits(np.frombuffer(entries, "u8") >> 63).tobytes()
                region.madvise(mmap.MADV_DONTNEED)  # shared memory keeps its contents


class _WatchedRows(StoredRows):
    """A host gets control at every page fault. This one looks less often: after each row."""

    def __init__(self, watch: Watch, lines: list[bytes]) -> None:
        offsets = np.array(list(accumulate(map(len, lines), initial=0)))
        super().__init__(watch.hold(np.frombuffer(b"".join(lines), "u1")), watch.hold(offsets))
        self._watch = watch

    def __getitem__(self, position: int) -> Record:
        row = super().__getitem__(position)
        self._watch.look()
        return row


def run(sample: AuditSample, settings: Settings) -> Iterator[AttackFinding]:
    """The host knows which answers are possible, and has watched each one under its own key."""
    readable = np.flatnonzero(sample.references.any(1))[:_MOST_ROWS]
    texts, vectors = sample.texts[readable], sample.references[readable]
    count = min(settings.targets, _MOST_TARGETS, len(texts))
    targets = texts[sample.rng("pages").choice(len(texts), count, replace=False)]

    def attack(lookup: Lookup, filler: int = 0) -> Attempt:
        watch = Watch()
        index = _watched_index(watch, sample, texts, vectors, filler)
        reconstructor = Reconstructor(index, sample.encoder, lookup=lookup)
        legible = sample.encoder.config.reader == "lexicon"
        search = HiddenSearch.of(index, reconstructor.calibration, legible, sample.encoder.runtime)
        for table in search.tables:
            table.data = torch.from_numpy(watch.hold(table.numpy()))

        def observe(key: Key) -> Iterator[bytes]:
            for text in targets:
                variants = sample.encoder.config.variants
                envelope = encrypt(text, key, scheme=settings.scheme, variants=variants, pad=False)
                watch.look()
                watch.seen = b""
                list(reconstructor.reconstruct([envelope], key, top_k=settings.top_k))
                watch.look()
                yield watch.seen

        expected, seen = (list(observe(Key.generate())) for _ in range(2))
        return by_signature(seen, expected, targets, range(len(targets)))

    blind = Attempt(np.full(count, 1 / count), description="a random one of the possible answers")
    control = attack("table", mmap.PAGESIZE)
    control = replace(control, description="the table lookup, where each row fills a page")
    rest = "answers identified", targets
    table, scan = "table lookup", "scan lookup"
    yield compare(table, *rest, attack("table"), blind, control, defended_case=scan)
    yield compare(scan, *rest, attack("scan"), blind, control, defence="hidden search")


def _watched_index(
    watch: Watch, sample: AuditSample, texts: np.ndarray, vectors: np.ndarray, filler: int
) -> Index:
    """Laid out as a saved index is, though nothing is written."""
    lines = [row_line(Record(str(n), text.ljust(filler))) for n, text in enumerate(texts)]
    segment = Segment(Searcher(watch.hold(vectors)), _WatchedRows(watch, lines), [], 0)
    return Index(segment, sample.space, IndexSettings("flat"))
