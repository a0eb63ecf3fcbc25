"""One request to the service and its reply: the real protocol, with no socket between the ends."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from pages.common import engine
from stealth_model.answers.records import unpack
from stealth_model.answers.results import Result
from stealth_model.coding.visit import with_codes
from stealth_model.crypto.server_keys import ServerKey
from stealth_model.service.protocol import Description, Reply, Request

if TYPE_CHECKING:
    from stealth_model.pipeline import Reconstructor


@dataclass(frozen=True)
class RoundTrip:
    request: bytes
    reply: bytes
    result: Result


def send(text: str, reconstructor: "Reconstructor", description: Description) -> RoundTrip:
    server = ServerKey.generate()
    request = Request.of([text], top_k=1, asked=description.offers)
    sent = request.seal(server.public)

    got = Request.open(sent, [server])
    records = reconstructor.records(got.envelopes, [got.key], top_k=got.top_k, **got.asked.options)
    reply = Reply(description, records).seal(got.key, sent)

    [record] = Reply.open(reply, request.key, sent).records
    coded = partial(with_codes, code_set=engine.started().code_set)
    return RoundTrip(sent, reply, unpack(record, coded=coded).held_back(None).quoting(text))
