"""Measure search at scale, and record the figures in assets/results/scale.json.

python -m scripts.measure.scale build WORK     # a million vectors, and exact answers for them
python -m scripts.measure.scale million WORK   # recall, latency and memory of that index
python -m scripts.measure.scale kinds WORK     # the four kinds, on WORK/billable
python -m scripts.measure.scale batch WORK     # 200,000 envelopes against WORK/billable

Make WORK/billable first: stealth index icd10-billable --model full --out WORK/billable
Memory is read from /proc, so this needs Linux.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

from scripts.measure.recording import record
from stealth_model.crypto import Key, encrypt, write_envelopes
from stealth_model.retrieval import Index, builtin_index
from stealth_model.retrieval.backend import load_faiss

MILLION, QUERIES, ENVELOPES = 1_000_000, 2000, 200_000
MIB = 2**20


def build(work: Path) -> dict[str, Any]:
    icd10 = builtin_index("icd10-short")
    random = np.random.default_rng(0)
    held_out, sources = np.split(random.permutation(icd10.vectors()), [QUERIES])
    first, second = random.integers(len(sources), size=(2, MILLION))
    vectors = sources[second] * random.uniform(0.2, 0.8, (MILLION, 1)).astype(np.float32)
    vectors += sources[first]
    index = Index.from_vectors(vectors, map(str, range(MILLION)), icd10.space, kind="flat")
    members = index.vectors(random.choice(MILLION, QUERIES, replace=False))
    best = index.nearest(held_out, 1)[0][:, 0]
    np.savez(work / "queries.npz", held_out=held_out, members=members, best=best)
    started = time.process_time()
    index.save(work / "million", kind="auto")
    return {
        "vectors": MILLION,
        "made": f"a + w * b, normalised; a and b drawn from {len(sources):,} icd10 embeddings, "
        "and w uniform on 0.2 to 0.8",
        "kind": index.kind,
        "cpu_seconds": round(time.process_time() - started),
        "disk_mib": round(folder_bytes(work / "million", "*") / MIB),
    }


def million(work: Path) -> dict[str, Any]:
    queries = dict(np.load(work / "queries.npz"))
    load_faiss()
    before, started = anonymous_mib("self"), time.perf_counter()
    index = Index.load(work / "million", device="cpu")
    opening = time.perf_counter() - started
    return {
        "queries": QUERIES,
        "held_out": search_one_at_a_time(index, queries["held_out"], queries["best"]),
        "members": search_one_at_a_time(index, queries["members"], np.ones(QUERIES)),
        "open_seconds": round(opening, 1),
        "anonymous_mib_added": round(anonymous_mib("self") - before),
    }


def kinds(work: Path) -> dict[str, Any]:
    icd10, flat = builtin_index("icd10-short"), Index.load(work / "billable", device="cpu")
    aliases = [position for position, row in enumerate(icd10) if "#" in row.id]
    queries = icd10.vectors(np.random.default_rng(0).choice(aliases, QUERIES, replace=False))
    best = flat.nearest(queries, 1)[0][:, 0]
    rows = []
    for kind in ("flat", "hnsw", "hnsw-pq", "ivf-pq"):
        index, started = flat.copy(), time.process_time()
        index.save(work / kind, kind=kind, device="cpu")
        built = {
            "kind": kind,
            "build_cpu_seconds": round(time.process_time() - started),
            "structure_mib": round(folder_bytes(work / kind, "*.faiss") / MIB),
        }
        rows.append(built | search_one_at_a_time(index, queries, best, time.process_time))
    return {"corpus": flat.settings.source, "size": len(flat), "clock": "cpu", "rows": rows}


def batch(work: Path) -> dict[str, Any]:
    """The real command, killed once part of the way through, and then run again."""
    texts = [row.text for row in builtin_index("icd10-short") if len(row.text) <= 40]
    key = Key.generate()
    (work / "key").unlink(missing_ok=True)
    key.save(work / "key")
    messages = (texts[number % len(texts)] for number in range(ENVELOPES))
    write_envelopes(
        work / "batch.enc", (encrypt(t, key, id=str(n), pad=False) for n, t in enumerate(messages))
    )
    line = "reconstruct batch.enc --key key --index billable --out results.csv --model fast"
    runs = [watch(line, work, kill_at_chunks=40), watch(line, work)]
    manifest = json.loads((work / "results.csv.manifest.json").read_text())
    with (work / "results.csv").open(encoding="utf-8-sig") as file:
        ids = [row.partition(",")[0] for row in file][1:]
    return {
        "command": f"stealth {line}",
        "messages": f"{len(texts):,} icd10 texts of at most 40 characters, repeated",
        "every_id_once_and_in_order": ids == [str(number) for number in range(ENVELOPES)],
        "cpu_seconds": sum(run["cpu_seconds"] for run in runs),
        "runs": runs,
        "manifest": manifest,
    }


def watch(line: str, work: Path, kill_at_chunks: int | None = None) -> dict[str, Any]:
    """Run a command, noting its peak anonymous memory in each span of 50 chunks."""
    process = subprocess.Popen([sys.executable, "-m", "stealth_model", *line.split()], cwd=work)
    peaks: dict[int, int] = {}
    while True:
        finished, _, usage = os.wait4(process.pid, os.WNOHANG)
        if finished:
            seconds = round(usage.ru_utime + usage.ru_stime)
            return {"cpu_seconds": seconds, "peak_anonymous_mib_by_span": list(peaks.values())}
        chunks = len(list(work.glob("results.csv.unfinished/*.chunk")))
        peaks[chunks // 50] = max(peaks.get(chunks // 50, 0), round(anonymous_mib(process.pid)))
        if kill_at_chunks is not None and chunks >= kill_at_chunks:
            os.kill(process.pid, 9)
        time.sleep(0.5)


def search_one_at_a_time(
    index: Index, queries: np.ndarray, best: np.ndarray, clock: Any = time.perf_counter
) -> dict[str, float]:
    """A query is recalled if its first hit scores what exact search's does, so ties count."""
    seconds, scores = [], []
    for query in queries:
        started = clock()
        [hits] = index.search(query[None], 5)
        seconds.append(clock() - started)
        scores.append(hits[0].score)
    median, slow = np.percentile(seconds, [50, 95]) * 1000
    recall = float(np.mean(scores >= best - 1e-6))
    return {"recall_at_1": recall, "median_ms": round(median, 2), "p95_ms": round(slow, 2)}


def anonymous_mib(process: int | str) -> float:
    found = re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{process}/status").read_text())
    return int(found[1]) / 1024 if found else 0


def folder_bytes(folder: Path, pattern: str) -> int:
    return sum(path.stat().st_size for path in folder.rglob(pattern))


if __name__ == "__main__":
    steps = {step.__name__: step for step in (build, million, kinds, batch)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", choices=steps)
    parser.add_argument("work", type=Path)
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    record("scale", arguments.step, steps[arguments.step](arguments.work))
