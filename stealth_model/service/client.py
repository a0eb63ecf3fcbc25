"""The sender. Only padded texts leave its machine, and only under the pinned key."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from os import PathLike
from pathlib import Path
from typing import BinaryIO, Self

from stealth_model import __version__
from stealth_model._io import StrPath
from stealth_model.answers.formats import JsonLines, format_for, needs_codes
from stealth_model.answers.records import Asked, unpack
from stealth_model.answers.results import Result, Tally
from stealth_model.coding.code_set import CodeSet
from stealth_model.coding.filing import Filing
from stealth_model.coding.handover import is_handover
from stealth_model.coding.visit import with_codes
from stealth_model.crypto.server_keys import ServerPublicKey
from stealth_model.data.sender_table import SenderTable
from stealth_model.data.sources import Source
from stealth_model.data.tables import Column
from stealth_model.errors import StealthError, UsageError
from stealth_model.progress import Progress
from stealth_model.service.protocol import Description, Reply, Request
from stealth_model.service.refusals import Refusal
from stealth_model.service.sending import Sending
from stealth_model.service.sending_tables import TableJob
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
        code_set: StrPath | None = None,
        ca_file: StrPath | None = None,
        retries: int = RETRIES,
        timeout: float = TIMEOUT,
        note: Callable[[str], None] = lambda message: None,
    ) -> None:
        """A request that fails is sent again `retries` times, after longer and longer pauses.

        A server that is busy or silent is given `timeout` seconds. `note` is told of each pause.
        `code_set` holds the server's release of its codes, if that is not the installed one.
        """
        if not isinstance(server_key, ServerPublicKey):
            server_key = ServerPublicKey.load(server_key)
        self.server_key, self._code_set, self._note = server_key, code_set, note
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
        return self._ask([], top_k=1, asked=Asked.NOTHING).description

    def send(
        self,
        texts: Iterable[str],
        *,
        top_k: int = 5,
        findings: bool = False,
        min_confidence: float | None = None,
    ) -> Iterator[Result]:
        """One result for each text, in order, with ids from "1". A bad text gets an `error`."""
        if isinstance(texts, str):
            raise UsageError("Expected several texts. Put a single one in a list.")
        about = self._latest or self.describe()
        return self._sending(about, top_k, findings, min_confidence).results(texts)

    def send_table(
        self,
        source: Source,
        out: StrPath | BinaryIO,
        *,
        column: Column = None,
        top_k: int = 5,
        findings: bool = False,
        codes_only: str | None = None,
        min_confidence: float | None = None,
        filing: Filing | None = None,
        progress: Progress | None = None,
    ) -> Tally:
        """Write the table and its answers to a .csv, .tsv or .jsonl file, or stream JSON Lines.

        An .xlsx file is a coder's worklist, and an .ndjson file is FHIR, filed by `filing`.
        Until a file is whole, its rows lie in `<out>.unfinished`, from where a repeat resumes.
        """
        target = Path(out) if isinstance(out, str | PathLike) else out
        kind = (
            format_for(target)
            if isinstance(target, Path) and not is_handover(target)
            else JsonLines
        )
        table = SenderTable.read(source, column)
        about = self.describe()
        sending = self._sending(about, top_k, findings, min_confidence, about.fingerprints)
        coded, evidence = bool(about.code_set), ("start", "end", "words")
        if isinstance(target, Path) and is_handover(target):
            if not coded:
                raise needs_codes()
            code_set = CodeSet.load(self._code_set)
            job = TableJob.handed_over(table, target, filing or Filing(), code_set, self._note)
        else:
            layout = kind(about.columns, codes_only, about.calibrated, findings, coded, evidence)
            job = TableJob.joined(table, layout)
        settings = [top_k, findings, codes_only, min_confidence]
        return job.run(sending, target, [__version__, about.fingerprints, settings], progress)

    def _sending(
        self,
        about: Description,
        top_k: int,
        findings: bool,
        min_confidence: float | None,
        fingerprints: tuple[str, str] | None = None,
    ) -> Sending:
        """A sender holds its notes, so it always asks for the evidence."""
        _check_settings(about, top_k, findings, min_confidence)
        coded = None
        if about.code_set:
            code_set = CodeSet.load(self._code_set)
            if code_set.release != about.code_set:
                raise StealthError(
                    f"The server's codes are those of {about.code_set}, and this sender has "
                    f"{code_set.release}. Give the files of the server's release as `code_set`."
                )
            coded = partial(with_codes, code_set=code_set)
        asked = Asked.of(findings=findings, evidence=about.findings, codes=bool(coded))

        def read(record: bytes, id: str) -> Result:
            return unpack(record, id, coded).held_back(min_confidence)

        ask = partial(self._ask, top_k=top_k, asked=asked)
        return Sending(ask, about.limits, read, fingerprints)

    def _ask(self, texts: list[str], *, top_k: int, asked: Asked) -> Reply:
        request = Request.of(texts, top_k=top_k, asked=asked, token=self._token)
        sealed = request.seal(self.server_key)
        try:
            reply = Reply.open(self._transport.post(sealed), request.key, sealed)
        except Refusal:
            self._latest = None  # the server's limits may have changed
            raise
        self._latest = reply.description
        return reply


def _check_settings(
    about: Description, top_k: int, findings: bool, min_confidence: float | None
) -> None:
    if not 1 <= top_k <= about.limits.max_top_k:
        raise UsageError(f"`top_k` is {top_k}. This server gives 1 to {about.limits.max_top_k}.")
    if findings and not about.findings:
        raise UsageError("This server's model gives no findings. Leave out `findings`.")
    if min_confidence is not None and not about.calibrated:
        raise UsageError("This server gives no confidence. Leave out `min_confidence`.")
    if min_confidence is not None and not 0 <= min_confidence <= 1:
        raise UsageError(f"`min_confidence` is {min_confidence}. Give a probability, from 0 to 1.")
