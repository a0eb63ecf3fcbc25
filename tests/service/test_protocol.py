import json
import stat
from dataclasses import replace

import pytest

from stealth_model._io import write_text
from stealth_model.answers.records import Asked
from stealth_model.crypto import BadEnvelope, Envelope, Key, encrypt, load_key
from stealth_model.crypto.plaintext import decrypt
from stealth_model.crypto.server_keys import ServerKey, ServerPublicKey
from stealth_model.errors import StealthError
from stealth_model.service.protocol import Description, Limits, Reply, Request, request_size
from stealth_model.service.refusals import Refusal

KEY = ServerKey.generate()
EVERYTHING = Asked.FINDINGS | Asked.EVIDENCE | Asked.CODES
ABOUT = Description("full", "m" * 64, "i" * 64, "float32", ["code"], False, False, Limits())


def flipped(data):
    return (data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :] for at in range(len(data)))


def test_a_request_opens_to_padded_envelopes_under_a_fresh_key():
    request = Request.of(["fever", "Ménière"], top_k=3, asked=EVERYTHING, token="secret")
    opened = Request.open(request.seal(KEY.public), [ServerKey.generate(), KEY])
    assert opened == request
    assert [decrypt(one, opened.key) for one in opened.envelopes] == ["fever", "Ménière"]
    assert {(one.id, len(one.variants[0].ciphertext)) for one in opened.envelopes} == {("", 64)}
    assert Request.of([]).key != Request.of([]).key


def test_a_request_shows_only_its_padded_size():
    one = Request.of(["a"]).seal(KEY.public)
    other = Request.of(["z" * 64], top_k=300, asked=EVERYTHING, token="t" * 100).seal(KEY.public)
    assert len(one) == len(other)
    assert b"tttt" not in other and b"envelope" not in other


@pytest.mark.parametrize("sizes", [[], [64], [64] * 50, [128, 65536]])
def test_the_estimate_of_a_request_s_size_is_close_and_never_low(sizes):
    size = len(Request.of("x" * one for one in sizes).seal(KEY.public))
    assert size <= request_size(len(sizes), sum(sizes)) < 1.15 * size


def test_no_byte_of_a_request_can_be_changed_or_cut():
    sealed = Request.of(["fever"]).seal(KEY.public)
    names = set()
    for damaged in [*flipped(sealed), *(sealed[:end] for end in range(len(sealed)))]:
        with pytest.raises(Refusal) as refusal:
            Request.open(damaged, [KEY])
        names.add(refusal.value.name)
    assert names == {"malformed", "unknown_version", "unknown_key"}


def test_an_unfit_envelope_keeps_its_place():
    key = Key.generate()
    envelopes = [
        encrypt("unpadded", key, pad=False),
        encrypt("no tag", key, scheme="aes-ctr", pad=True),
        encrypt("twice", key, variants=2, pad=True),
        BadEnvelope("7", "words of the sender's choice"),
        encrypt("fine", key, pad=True),
    ]
    opened = Request.open(Request(key, envelopes).seal(KEY.public), [KEY]).envelopes
    assert list(map(type, opened)) == [BadEnvelope] * 4 + [Envelope]
    assert "choice" not in opened[3].error


def test_a_reply_opens_only_for_its_own_request():
    request, other = Request.of(["a"]), Request.of(["b"])
    sent, reply = request.seal(KEY.public), Reply(ABOUT, [b"first", b"", b"third"])
    sealed = reply.seal(request.key, sent)
    assert Reply.open(sealed, request.key, sent) == reply
    same_key = replace(other, key=request.key)  # as a careless client might have
    wrong = [(sealed, one.key, one.seal(KEY.public)) for one in (other, same_key)]
    wrong += [(damaged, request.key, sent) for damaged in (*flipped(sealed), sealed[:-1], b"")]
    for arguments in wrong:
        with pytest.raises(StealthError, match="not sealed for this request"):
            Reply.open(*arguments)


def test_replies_to_a_replayed_request_share_no_keystream():
    request = Request.of(["a"])
    sent, reply = request.seal(KEY.public), Reply(ABOUT, [bytes(64)])
    assert reply.seal(request.key, sent)[-80:-16] != reply.seal(request.key, sent)[-80:-16]


def test_a_description_may_gain_fields():
    document = json.loads(json.dumps(ABOUT.to_dict())) | {"later": 1}
    document["limits"]["later"] = 1
    assert Description.from_dict(document) == ABOUT


def test_a_key_pair_is_saved_privately_and_never_overwritten(tmp_path):
    KEY.save(path := tmp_path / "server.key")
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert ServerKey.load(path) == KEY
    assert ServerPublicKey.load(f"{path}.pub") == KEY.public
    for write in (ServerKey.generate().save, lambda path: write_text(path, "")):
        with pytest.raises(StealthError, match="never overwritten"):
            write(path)
    path.unlink()
    with pytest.raises(StealthError, match=r"\.pub exists"):
        ServerKey.generate().save(path)
    assert not path.exists()


@pytest.mark.parametrize(
    ("load", "content", "cause"),
    [
        (ServerKey.load, KEY.public.to_json(), "This is the public key"),
        (ServerPublicKey.load, KEY.to_json(), "which a sender must not hold"),
        (load_key, KEY.to_json(), "a server's key"),
        (load_key, KEY.public.to_json(), "a server's key"),
        (ServerKey.load, Key.generate().to_json(), "not a server's key"),
        (ServerPublicKey.load, ServerPublicKey(bytes(31)).to_json(), "damaged"),
        (ServerPublicKey.load, "[]", "damaged"),
        (ServerKey.load, KEY.to_json().replace(":1,", ":2,"), "Upgrade"),
    ],
    ids=range(8),
)
def test_the_wrong_kind_of_key_file_is_named(tmp_path, load, content, cause):
    (tmp_path / "key").write_text(content)
    with pytest.raises(StealthError, match=cause):
        load(tmp_path / "key")


def test_a_public_key_that_would_hide_nothing_is_refused():
    with pytest.raises(StealthError, match="not valid"):
        Request.of(["fever"]).seal(ServerPublicKey(bytes(32)))
