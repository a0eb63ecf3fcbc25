"""From envelope to record, no operation, index or branch depends on the text or on its answer."""

from dataclasses import replace

import pytest
import torch

from stealth_kernels import compiled, scan
from stealth_model.answers.records import unpack
from stealth_model.crypto import encrypt
from stealth_model.data import Record
from stealth_model.encoder import Space, load_encoder, resolve_runtime
from stealth_model.encoder.spaces.calibration import Calibration
from stealth_model.encoder.spaces.tuning import LABELS, Tuning, pack
from stealth_model.findings.finder import Finder
from stealth_model.pipeline import Reconstructor
from stealth_model.retrieval import Index, hidden
from tests.findings.reading import random_finder
from tests.privacy.memcheck import memcheck, needs_valgrind, recorded_calls
from tests.privacy.tracing import traced

ROWS = {"acute asthma": "J45", "lung disease": "J98", "heart failure": "I50", "中 文 字": "R69"}
# Each has the same bucket of bytes and of pieces, and each ends differently.
TEXTS = ["heart failure", "acute asthma", "acute asthma a", "zq 9 ?", "中 中 中 a"]


def make(space):
    rows = [Record(code, text, {"code": code}) for text, code in ROWS.items()]
    rows += [Record(str(n), "acute asthma", {"code": f"K{n}"}) for n in range(3)]
    index = Index.build(rows, group_by="code", space=space)
    index.add([Record("alias", "left heart", {"code": "I50"})])
    index.remove("J98")
    index.settings = replace(index.settings, calibration=Calibration("code", 1, (4.0, 1.5, 1.0)))
    encoder = load_encoder(space=space, device="cpu")
    encoder.config = replace(encoder.config, related_threshold=0.8)  # random weights score high
    return Reconstructor(index, encoder)


def trace_all(reconstructor, run, key, companions=0):
    traces, outputs = [], []
    for text in [TEXTS[0], *TEXTS]:  # the first run fills caches
        envelopes = [encrypt(one, key, pad=True) for one in [text, *["fever"] * companions]]
        with traced(reconstructor.encoder) as trace:
            outputs.append(run(envelopes))
        traces.append(trace)
    return traces[1:], outputs[1:]


def leaks(traces):
    """Empty just when the claim holds. Only records, which are bytes, may leave with a secret."""
    found = {f"secret index or condition in {name}" for trace in traces for name in trace.misuses}
    if any(trace.operations != traces[0].operations for trace in traces):
        found.add("operations differ")
    seen = [[out.tolist() for out in t.exits if out.dtype != torch.uint8] for t in traces]
    if any(values != seen[0] for values in seen):
        found.add("Python sees different values")
    return found


def trace_records(reconstructor, key, companions=0, **options):
    def run(envelopes):
        return reconstructor.records(envelopes, [key] * len(envelopes), top_k=2, **options)[0]

    traces, records = trace_all(reconstructor, run, key, companions)
    assert len(set(map(len, records))) == 1
    assert all(sum(out.dtype == torch.uint8 for out in t.exits) == 1 + companions for t in traces)
    return traces, list(map(unpack, records))


@pytest.mark.parametrize("companions", [0, 3], ids=["alone", "in a batch"])
def test_every_kind_of_answer_takes_the_same_steps(tiny_space, key, companions):
    traces, results = trace_records(make(tiny_space), key, companions)
    assert leaks(traces) == set()
    assert [result.status for result in results] == [
        "match",
        "match",
        "related",
        "no_match",
        "error",
    ]
    assert [len(result.tied) for result in results] == [0, 3, 3, 0, 0]
    assert len({result.confidence for result in results}) > 3


def test_so_it_does_in_plain_torch(tiny_space, key, monkeypatch):
    monkeypatch.setattr(compiled, "library", lambda _: "llvmlite is not installed")
    assert leaks(trace_records(make(tiny_space), key)[0]) == set()


def test_so_it_does_in_int8(tiny_space, key, monkeypatch):
    monkeypatch.setattr(hidden, "LEAST_ROUNDED", 1)
    reconstructor = make(tiny_space)
    reconstructor.encoder.use(resolve_runtime("cpu", "int8"))
    traces, _ = trace_records(reconstructor, key)
    assert leaks(traces) == set()
    assert "rescale" in {name for name, _ in traces[0].operations}


def test_so_it_does_with_off_topic_labels(tiny_space, key):
    vectors = pack({LABELS: torch.randn(2, tiny_space.dim)})
    names = {"labels": ("a", "b"), "off_topic": ("b",), "column": "code"}
    space = tiny_space.tuned(Tuning("tuned", tiny_space.fingerprint, vectors, 0.05, 0.5, **names))
    assert leaks(trace_records(make(space), key)[0]) == set()


def test_so_it_does_under_two_prompts(tiny_reference, key):
    space = Space.fit(str(tiny_reference), list(ROWS), query_prompt="a: ", document_prompt="the: ")
    traces, results = trace_records(make(space), key)
    assert leaks(traces) == set()
    assert (results[0].status, results[0].score) == ("match", 1)


def test_so_it_does_with_findings(tiny_space, key, monkeypatch):
    """test_findings.py adds evidence and codes, and has the controls."""
    monkeypatch.setattr(Finder, "of", random_finder)
    traces, results = trace_records(make(tiny_space), key, findings=True)
    assert leaks(traces) == set()
    assert len({repr(result.findings) for result in results}) > 2


def test_the_open_search_fails_this_check(tiny_space, key, monkeypatch):
    """The encoder still scans, so all that is found here is the search's."""
    reconstructor = make(tiny_space)
    monkeypatch.setattr(Index, "kind", "hnsw")
    traces, _ = trace_all(reconstructor, lambda some: [*reconstructor.reconstruct(some, key)], key)
    assert {"Python sees different values", "operations differ"} <= leaks(traces)


def test_a_fetch_by_index_fails_it_too(tiny_space, key, monkeypatch):
    reconstructor, fetch = make(tiny_space), scan.fetch

    def by_index(table, ids):
        if table.dtype != torch.uint8:
            return fetch(table, ids)
        return table[ids.clamp(0, len(table) - 1)] * ((ids >= 0) & (ids < len(table)))[:, None]

    monkeypatch.setattr(scan, "fetch", by_index)
    assert leaks(trace_records(reconstructor, key)[0]) == {"secret index or condition in index"}


@needs_valgrind
def test_the_compiled_loops_of_a_whole_reconstruction_pass_memcheck(tiny_space, key, tmp_path):
    """test_machine_code.py has the controls."""
    reconstructor = make(tiny_space)
    assert reconstructor.exposure is None
    with recorded_calls() as calls:
        reconstructor.records([encrypt(TEXTS[2], key, pad=True)], [key])
    assert {"rank"} < {name for _, name, *_ in calls}
    assert memcheck(calls, tmp_path) == ""
