"""`stealth serve`."""

import logging
import signal
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from stealth_model.cli import options
from stealth_model.cli.console import note, progress_bar
from stealth_model.crypto import MAX_TEXT_BYTES
from stealth_model.crypto.server_keys import ServerKey
from stealth_model.service import audit
from stealth_model.service.protocol import Limits

if TYPE_CHECKING:
    from stealth_model.service.server import Server


def _limit(help_: str, *, most: int | None = None) -> Any:
    return typer.Option(min=1, max=most, help=help_, rich_help_panel="Limits")


def serve(
    index: Annotated[str, typer.Option(help="An index folder, or a built-in corpus: icd10.")],
    key: Annotated[
        list[Path], typer.Option(help="The key from `keygen --server`. Repeat it to rotate keys.")
    ],
    host: Annotated[
        str, typer.Option(help="The IP address to listen on. Beyond loopback, it needs --tokens.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="With 0, any free one.")] = 8700,
    tokens: Annotated[
        Path | None, typer.Option(help="Take only these senders: a folder from `stealth token`.")
    ] = None,
    audit_log: Annotated[
        Path | None,
        typer.Option(help="Append each request's line of JSON here, and not to standard error."),
    ] = None,
    proxy: Annotated[
        list[str] | None,
        typer.Option(help="A proxy's IP address or network, whose X-Forwarded-For is believed."),
    ] = None,
    tls_cert: Annotated[Path | None, typer.Option(help="Serve https with this PEM file.")] = None,
    tls_key: Annotated[Path | None, typer.Option(help="That certificate's key, in PEM.")] = None,
    model: options.SearchModelOption = None,
    related_threshold: options.RelatedThresholdOption = None,
    terms: options.TermsOption = None,
    code_set: options.CodeSetOption = None,
    reference: options.ReferenceOption = None,
    device: options.DeviceOption = "auto",
    dtype: options.SearchDtypeOption = "auto",
    max_body: Annotated[int, _limit("Bytes in a request.")] = Limits.max_body,
    max_messages: Annotated[int, _limit("Messages in a request.")] = Limits.max_messages,
    max_bytes: Annotated[
        int, _limit("UTF-8 bytes in a message.", most=MAX_TEXT_BYTES)
    ] = Limits.max_bytes,
    max_top_k: Annotated[int, _limit("Candidates for a message.", most=256)] = Limits.max_top_k,
    max_queue: Annotated[
        int, _limit("Messages that may wait. Each counts once for every 64 bytes.")
    ] = Limits.max_queue,
    rate: Annotated[
        int, _limit("Messages a second from each sender, counted in the same way.")
    ] = Limits.rate,
) -> None:
    """Answer senders over HTTP. Only they can read their answers."""
    from stealth_model.service.server import Server, forbid_core_dumps

    forbid_core_dumps()
    keys = [ServerKey.load(path) for path in key]
    limits = Limits(max_body, max_messages, max_bytes, max_top_k, max_queue, rate)
    server = Server(
        keys,
        host=host,
        port=port,
        tokens=tokens,
        proxies=proxy or (),
        limits=limits,
        tls_cert=tls_cert,
        tls_key=tls_key,
    )
    _log_requests(audit_log)
    with server:
        from stealth_model.pipeline import Reconstructor

        with progress_bar("Indexing") as progress:
            reconstructor = Reconstructor(
                index,
                model,
                device=device,
                dtype=dtype,
                max_bytes=max_bytes,
                related_threshold=related_threshold,
                terms=terms,
                code_set=code_set,
                reference=reference,
                progress=progress,
            )
        about = server.load(reconstructor)
        _drain_on_signals(server)
        for one in keys:
            note(f"Key {one.public.fingerprint}")
        note(f"Model {about.model_fingerprint} ({about.model}, {reconstructor.encoder.runtime})")
        rows, level = len(reconstructor.index), reconstructor.related_threshold
        note(f"Index {about.index_fingerprint} ({rows:,} rows, from a score of {level:.2f})")
        if about.code_set:
            note(f"Codes of ICD-10-CM, {about.code_set}")
        note(f"Ready on {server.url}, for {'senders with tokens' if tokens else 'this machine'}.")
        server.run()
    note("Stopped.")


def _log_requests(audit_log: Path | None) -> None:
    if audit_log:
        audit.append_to(audit_log)
    log = logging.getLogger("stealth_model.service")
    log.handlers, log.propagate = [logging.StreamHandler()], False
    log.setLevel(logging.INFO)


def _drain_on_signals(server: "Server") -> None:
    def drain(*_: object) -> None:
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # from now on, Ctrl-C ends it at once
        server.drain()

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, drain)
