"""The sender. Only padded texts leave its machine, and only under the pinned key."""

import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from itertools import tee
from os import PathLike
from pathlib import Path
from typing import BinaryIO, Self

from stealth_model._io import ContentCache, StrPath, atomic_write, refuse_key_file
from stealth_model.answers.formats import JsonLines, format_for
from stealth_model.answers.results import Result, Tally
from stealth_model.crypto.server_keys import ServerPublicKey
from stealth_model.data.sources import Source
from stealth_model.errors import StealthError, UsageError
from stealth_model.progress import Progress
from stealth_model.service import protocol
from stealth_model.service.protocol import Description, Reply, Request
from stealth_model.service.refusals import Refusal
from stealth_model.service.sender_table import Joined, SenderTable
from stealth_model.service.sending import Sending
from stealth_model.service.tokens import checked_token
from stealth_model.service.transport import Transport

RETRIES = 8
TIMEOUT = 300.0


class Client:
    """Sends texts to `stealth serve`. Threads may share one."""

    def __init__(
        self,
        url: str,
        server_key: ServerPublicKey | StrPath,
        *,
        token: str | None = None,
        ca_file: StrPath | None = None,
        retries: int = RETRIES,
        timeout: float = TIMEOUT,
        note: Callable[[str], None] = lambda message: None,
    ) -> None:
        """A request that fails is sent again `retries` times, after longer and longer pauses.

        A server that is busy or silent is given `timeout` seconds. `note` is told of each pause.
        """
        if not isinstance(server_key, ServerPublicKey):
            server_key = ServerPublicKey.load(server_key)
        self.server_key = server_key
        self._token = "" if token is None else checked_token(token)
        self._transport = Transport(
            url, ca_file=ca_file, retries=retries, timeout=timeout, note=note
        )
        self._latest: Description | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._transport.close()

    def describe(self) -> Description:
        """The server's model, index and limits, in a reply that only its key could have made."""
        return self._ask([], top_k=1, findings=False).description

    def send(
        self, texts: Iterable[str], *, top_k: int = 5, findings: bool = False
    ) -> Iterator[Result]:
        """One result for each text, in order, with ids from "1". A bad text gets an `error`."""
        if isinstance(texts, str):
            raise UsageError("Expected several texts. Put a single one in a list.")
        about = self._latest or self.describe()
        _check_settings(about, top_k, findings)
        sending = Sending(partial(self._ask, top_k=top_k, findings=findings), about.limits)
        return sending.results(texts)

    def send_table(
        self,
        source: Source,
        out: StrPath | BinaryIO,
        *,
        column: str | None = None,
        top_k: int = 5,
        findings: bool = False,
        codes_only: str | None = None,
        min_confidence: float | None = None,
        progress: Progress | None = None,
    ) -> Tally:
        """Write the table with its answers to a .csv or .jsonl file, or to a stream as JSON Lines.

        Until a file is whole, its answers lie in `<out>.unfinished`, from where a repeat resumes.
        """
        target = Path(out) if isinstance(out, str | PathLike) else out
        kind = format_for(target) if isinstance(target, Path) else JsonLines
        table = SenderTable.read(source, column)
        about = self.describe()
        _check_settings(about, top_k, findings, min_confidence)
        joined = Joined(table.columns, kind(about.columns, codes_only, about.calibrated, findings))
        job = [protocol.VERSION, about.fingerprints, top_k, findings]
        tally = Tally()
        output = (
            _resumable(target, job) if isinstance(target, Path) else nullcontext((target, None))
        )
        with output as (file, kept):
            ask = partial(self._ask, top_k=top_k, findings=findings)
            sending = Sending(ask, about.limits, about.fingerprints, kept)
            ahead, rows = tee(table.rows)
            results = sending.results(text for text, _ in ahead)
            file.write(joined.header())
            for result, (_, cells) in zip(results, rows, strict=True):
                result = result.held_back(min_confidence)
                file.write(joined.lines(cells, result))
                tally.add(result.status, result.error, result.more_findings)
                if progress:
                    progress(tally.total, table.length)
        tally.resumed = sending.resumed
        return tally

    def _ask(self, texts: list[str], *, top_k: int, findings: bool) -> Reply:
        request = Request.of(texts, top_k=top_k, findings=findings, token=self._token)
        sealed = request.seal(self.server_key)
        try:
            reply = Reply.open(self._transport.post(sealed), request.key, sealed)
        except Refusal:
            self._latest = None  # the server's limits may have changed
            raise
        self._latest = reply.description
        return reply


def _check_settings(
    about: Description, top_k: int, findings: bool, min_confidence: float | None = None
) -> None:
    if not 1 <= top_k <= about.limits.max_top_k:
        raise UsageError(f"`top_k` is {top_k}. This server gives 1 to {about.limits.max_top_k}.")
    if findings and not about.findings:
        raise UsageError("This server's model gives no findings. Leave out `findings`.")
    if min_confidence is not None and not about.calibrated:
        raise UsageError("This server gives no confidence. Leave out `min_confidence`.")
    if min_confidence is not None and not 0 <= min_confidence <= 1:
        raise UsageError(f"`min_confidence` is {min_confidence}. Give a probability, from 0 to 1.")


@contextmanager
def _resumable(out: Path, job: object) -> Iterator[tuple[BinaryIO, ContentCache]]:
    """A draft of `out`, which is always written from its start, and the answers that are in hand.

    It takes no lock, for which the slim distribution has no library. Two runs at once write a
    draft each, and the later one to finish fails with `out` already whole.
    """
    if out.is_dir():
        raise StealthError(f"{out} is a folder. Give the name of a file to write.")
    refuse_key_file(out)
    folder = out.with_name(f"{out.name}.unfinished")
    draft = folder / "results"
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        with atomic_write(draft, private=True) as file:
            yield file, ContentCache(folder, job)
        draft.replace(out)
        shutil.rmtree(folder)
    except OSError as error:
        raise StealthError(
            f"Cannot write {out}: {error.strerror}. Close it in other programs, or choose another."
        ) from None
    finally:
        with suppress(OSError):
            folder.rmdir()  # only if it holds no answer
