"""Each version of the service's keys, tokens and wire format. The exchange is the test vectors."""

import json
import shutil
from pathlib import Path

from stealth_model.answers.records import unpack
from stealth_model.crypto import Key
from stealth_model.crypto.plaintext import decrypt
from stealth_model.service import ServerKey, ServerPublicKey
from stealth_model.service.protocol import Reply, Request
from stealth_model.service.refusals import REFUSALS
from stealth_model.service.tokens import TokenFolder
from tests.service import other_client as other

FOLDER = Path(__file__).parent / "service"
VECTORS = json.loads((FOLDER / "exchange-v1.json").read_bytes())
SECRET, KEY, CONTENT, REQUEST, REPLY = (
    bytes.fromhex(VECTORS[name])
    for name in ("server_secret", "request_key", "content", "request", "reply")
)


def test_the_key_files_and_a_token_still_work():
    key = ServerKey.load(FOLDER / "server-v1.json")
    assert key == ServerKey(SECRET)
    assert key.public == ServerPublicKey.load(FOLDER / "server-v1.json.pub")
    assert key.public.fingerprint == VECTORS["fingerprint"]
    assert TokenFolder(FOLDER / "tokens-v1").check(VECTORS["token"]) == ("clinic-a", "valid")


def test_tokens_of_version_2_keep_their_standing():
    tokens = TokenFolder(FOLDER / "tokens-v2")
    for name, standing in {"a": "valid", "b": "valid", "c": "expired", "d": "revoked"}.items():
        assert tokens.check(f"stealth1.{name}.{'0' * 48}") == (name, standing)


def test_a_token_of_version_1_is_known_after_it_is_revoked(tmp_path):
    tokens = TokenFolder(shutil.copytree(FOLDER / "tokens-v1", tmp_path / "tokens"))
    tokens.revoke("clinic-a")
    assert (tokens.check(VECTORS["token"]), tokens.senders()) == (("clinic-a", "revoked"), [])


def test_the_project_reads_and_writes_the_exchange():
    server = ServerKey(SECRET)
    request = Request.open(REQUEST, [server])
    assert (request.token, request.top_k) == (VECTORS["token"], VECTORS["top_k"])
    texts = [decrypt(envelope, Key(KEY)) for envelope in request.envelopes]
    assert texts == [message["text"] for message in VECTORS["messages"]]
    again = request.seal(server.public)
    assert (again[:13], server.open(again[13:], again[:13])) == (REQUEST[:13], CONTENT)

    reply = Reply.open(REPLY, Key(KEY), REQUEST)
    assert reply.description.to_dict() == VECTORS["description"] | {"code_set": None}
    for record, answer in zip(reply.records, VECTORS["answers"], strict=True):
        result = unpack(record)
        candidates = [candidate.to_dict() for candidate in result.candidates]
        assert [result.status, result.confidence, result.error, candidates] == [*answer.values()]


def test_the_other_client_reads_and_writes_the_exchange():
    envelopes = []
    for message in VECTORS["messages"]:
        salt, nonce = bytes.fromhex(message["salt"]), bytes.fromhex(message["nonce"])
        envelopes.append(other.envelope(message["text"], KEY, salt, nonce))
        assert envelopes[-1].decode() == message["envelope"] + "\n"
        info = b"key/stealth-envelope/1/aes-gcm/0/0"
        assert other.hkdf(KEY, salt, info, 32).hex() == message["message_key"]
    assert other.content(KEY, envelopes, VECTORS["token"], VECTORS["top_k"]) == CONTENT

    reply_key = other.hkdf(KEY, REPLY[5:37], b"reply/stealth-service/1", 32)
    description, *records = other.parts(REPLY, KEY, REQUEST)
    assert reply_key.hex() == VECTORS["reply_key"]
    assert json.loads(description) == VECTORS["description"]
    assert [record.hex() for record in records] == VECTORS["records"]
    assert list(map(other.answer, records)) == VECTORS["answers"]


def test_the_protocol_s_page_has_this_key_and_every_refusal():
    page = (FOLDER.parents[2] / "docs" / "service" / "protocol.md").read_text(encoding="utf-8")
    assert (FOLDER / "server-v1.json.pub").read_text() in page
    assert all(f"| {status} | `{name}` |" in page for name, (status, _) in REFUSALS.items())
