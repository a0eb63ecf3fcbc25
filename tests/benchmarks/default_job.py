"""The default job on the device: padded visit notes against icd10, with findings and codes."""

import os
import random
import statistics
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from unittest.mock import patch

from tests.benchmarks.stand_ins import random_icd10
from tests.benchmarks.timing import time_calls

NOTE_BYTES = 2700  # a visit note's, on average
COMPARED_NOTES = 4
# Of the findings, the share that must be the CPU's. Rounding flips a few close calls.
LEAST_AGREEMENT = {"float32": 0.95, "float16": 0.9}
LINES = ("The patient reports {}.", "Denies {}.", "History of {}.", "No change since last time.")


def codes(setup):
    """In float32, a note's findings have the places, entries and codes that they get on the CPU."""
    setup.need_gpu()
    with _job(setup, COMPARED_NOTES) as job:
        return job.compare(job.reconstructor(setup.device, "float32"), "float32")


def notes(setup, shape, count, dtype, implementation):
    """From envelopes to results, in one call."""
    with _job(setup, count) as job:
        ours = job.reconstructor(setup.device, dtype)
        figures = job.compare(ours, dtype)
        figures |= time_calls(setup, lambda: job.answer(ours, job.envelopes))
    stages = {f"{stage}_ms": round(1e3 * seconds, 2) for stage, seconds in ours.seconds.items()}
    rate = round(1e3 * count / figures["ms"], 1)
    return figures | stages | {"per_second": rate, "search": ours.backend}


class _Job:
    def __init__(self, index, code_set, count, size):
        from stealth_model.crypto import Key, encrypt

        self.index, self.code_set, self.key = index, code_set, Key.generate()
        rng = random.Random(0)
        self.envelopes = [encrypt(_note(index, size, rng), self.key) for _ in range(count)]

    def reconstructor(self, device, dtype):
        from stealth_model.encoder import load_encoder
        from stealth_model.pipeline import Reconstructor

        encoder = load_encoder(space=self.index.space, device=device, dtype=dtype)
        return Reconstructor(self.index, encoder, device=device, code_set=self.code_set)

    def answer(self, reconstructor, envelopes, **options):
        return list(reconstructor.reconstruct(envelopes, self.key, findings=True, **options))

    def compare(self, ours, dtype):
        """Checks the first notes against the CPU's float32, and says what the job ran on."""
        first = self.envelopes[:COMPARED_NOTES]
        results, expected = (
            self.answer(each, first, evidence=True)
            for each in (ours, self.reconstructor("cpu", "float32"))
        )
        assert not (errors := {result.error for result in results} - {None}), errors
        assert any(result.codes for result in results), "no note has a code"
        found, wanted = _findings(results), _findings(expected)
        agreement = len(found & wanted) / max(len(found), len(wanted))
        assert agreement >= LEAST_AGREEMENT[dtype], f"{agreement:.0%} of findings are the CPU's"
        return {
            "weights": "random" if self.code_set else "shipped",
            "index_rows": len(self.index),
            "findings": statistics.fmean(len(result.findings) for result in results),
            "codes": statistics.fmean(len(result.codes) for result in results),
            "agreement": round(agreement, 3),
        }


@contextmanager
def _job(setup, count):
    from stealth_model.encoder import DEFAULT_REFERENCE, Space
    from stealth_model.encoder.spaces.hub import is_cached
    from stealth_model.retrieval import open_index

    size = 200 if setup.tiny else NOTE_BYTES
    has_list = all(map(find_spec, ("simple_icd_10_cm", "defusedxml")))
    if has_list and not setup.tiny and is_cached(DEFAULT_REFERENCE):
        index = open_index("icd10", space=Space.of_model("clinical"), device=setup.device)
        yield _Job(index, None, count, size)
        return
    # Nothing that is made from the stand-ins may reach the cache under the real model's name.
    with patch.dict(os.environ, STEALTH_CACHE=str(Path(setup.scratch, "cache"))):
        yield _Job(*random_icd10(setup), count, size)


def _note(index, size, rng):
    """It names rows of the index, and ends with an assessment of two."""

    def name():
        return index[rng.randrange(len(index))].text[:60]

    note = f"\nAssessment:\n1. {name()}.\n2. {name()}."
    while len(note) < size:
        note = f"{rng.choice(LINES).format(name())} {note}"
    return note


def _findings(results):
    return {
        (number, one.evidence, one.assertion, one.proposal and one.proposal.code)
        for number, result in enumerate(results)
        for one in result.findings
    }
