"""Measure `stealth serve` beside the library, and record it in assets/results/service.json.

python -m scripts.measure.service                    # 2,000 messages, in some minutes
python -m scripts.measure.service --messages 50000   # long enough to show a leak of memory

The server is a process of its own, with tokens. Senders are threads of this process, each with a
`Client`, so they share the machine with it. The library runs here too, at the server's precision.
"""

import argparse
import random
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

from prometheus_client.parser import text_string_to_metric_families

from scripts.measure.recording import record
from stealth_model.crypto import Envelope, Key, encrypt
from stealth_model.data import load_records
from stealth_model.pipeline import Reconstructor
from stealth_model.service import Client, ServerKey
from stealth_model.service.tokens import TokenFolder, read_token

MESSAGES, SENDERS, ROUNDS = 2000, 16, 10
TEXTS = 200
"""Every round sends the same ones, and the library takes them in one call."""
SINGLES = 100
IDLE_SECONDS = 0.03  # long enough for torch's threads, in either process, to stop spinning
KEY = Key.generate()


@contextmanager
def served(options: list[str]) -> Iterator[tuple[str, list[Client]]]:
    """The address of a new server, and a client for each of its senders."""
    with TemporaryDirectory() as name:
        folder, key = Path(name), ServerKey.generate()
        key.save(folder / "key")
        senders = [f"sender-{number}" for number in range(SENDERS)]
        for sender in senders:
            TokenFolder(folder / "tokens").add(sender, folder / sender)
        command = [sys.executable, "-m", "stealth_model", "serve", "--port", "0", *options]
        command += ["--key", str(folder / "key"), "--tokens", str(folder / "tokens")]
        log = folder / "log"
        with log.open("w") as file, subprocess.Popen(command, stderr=file) as server:
            try:
                while not (ready := re.search(r"Ready on (\S+),", log.read_text())):
                    if server.poll() is not None:
                        sys.exit(log.read_text())
                    time.sleep(0.2)
                tokens = [read_token(folder / sender) for sender in senders]
                yield ready[1], [Client(ready[1], key.public, token=one) for one in tokens]
            finally:
                server.terminate()


def metrics(url: str) -> dict[str, float]:
    with closing(HTTPConnection(url.removeprefix("http://"))) as connection:
        connection.request("GET", "/metrics")
        families = text_string_to_metric_families(connection.getresponse().read().decode())
    return {sample.name: sample.value for family in families for sample in family.samples}


def seconds(work: Callable[[], object]) -> float:
    time.sleep(IDLE_SECONDS)
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def send_singly(clients: Sequence[Client], texts: Sequence[str]) -> None:
    """Each sender sends one text, waits for its answer, and takes the next."""
    waiting = iter(texts)

    def sender(client: Client) -> None:
        for text in waiting:
            [result] = client.send([text])
            assert result.status != "error", result.error

    with ThreadPoolExecutor(len(clients)) as pool:
        list(pool.map(sender, clients))


def reconstruct(library: Reconstructor, *calls: Sequence[Envelope]) -> None:
    for envelopes in calls:
        list(library.reconstruct(envelopes, KEY))


def measure(messages: int, index: str, dtype: str) -> dict[str, Any]:
    corpus = [row.text for row in load_records("icd10")]
    texts = random.Random(0).sample(corpus, min(TEXTS, messages // ROUNDS))
    envelopes = [encrypt(text, KEY, pad=True) for text in texts]
    with served(["--index", index, "--dtype", dtype]) as (url, clients):
        about = clients[0].describe()
        library = Reconstructor(index, dtype=about.dtype)
        reconstruct(library, envelopes[:SENDERS])

        # The two take turns, so that a machine whose speed drifts favours neither.
        repeats = messages // ROUNDS // len(texts)
        groups = [envelopes[start : start + SENDERS] for start in range(0, 4 * SENDERS, SENDERS)]
        in_one_call, in_groups, from_senders, memory = [], [], [], []
        for _ in range(ROUNDS):
            in_one_call.append(len(texts) / seconds(partial(reconstruct, library, envelopes)))
            in_groups.append(
                sum(map(len, groups)) / seconds(partial(reconstruct, library, *groups))
            )
            some = texts * repeats
            from_senders.append(len(some) / seconds(partial(send_singly, clients, some)))
            memory.append(metrics(url)["process_resident_memory_bytes"] / 2**20)
        counted = metrics(url)

        alone, over_http = [], []
        for text, envelope in zip(texts[:SINGLES], envelopes, strict=False):
            alone.append(1000 * seconds(partial(reconstruct, library, [envelope])))
            over_http.append(1000 * seconds(partial(list, clients[0].send([text]))))

    batches = counted["stealth_batch_messages_count"]
    sent = ROUNDS * repeats * len(texts)
    return {
        "index": index,
        "model": about.model,
        "dtype": about.dtype,
        "texts": f"{len(texts):,} descriptions of icd10, padded",
        "throughput": {
            "senders": SENDERS,
            "library_per_second": round(median(in_one_call)),
            "server_per_second": round(median(from_senders)),
            "ratio": round(median(from_senders) / median(in_one_call), 2),
            "library_per_second_in_calls_of_16": round(median(in_groups)),
            "ratio_to_calls_of_16": round(median(from_senders) / median(in_groups), 2),
            "mean_batch": round(counted["stealth_batch_messages_sum"] / batches, 1),
            "model_ms_per_message": round(1000 * counted["stealth_batch_seconds_sum"] / sent, 2),
        },
        "one_message": {
            "library_ms": round(median(alone), 2),
            "server_ms": round(median(over_http), 2),
            "added_ms": round(median(over_http) - median(alone), 2),
        },
        "memory": {
            "messages": [sent // ROUNDS, sent],
            "resident_mib": [round(memory[0]), round(memory[-1])],
            "ratio": round(memory[-1] / memory[0], 3),
        },
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--messages", type=int, default=MESSAGES)
    parser.add_argument("--index", default="icd10")
    parser.add_argument("--dtype", default="auto")
    arguments = parser.parse_args()
    figures = measure(arguments.messages, arguments.index, arguments.dtype)
    record("service", f"{arguments.index}, {arguments.dtype}", figures)


if __name__ == "__main__":
    main()
