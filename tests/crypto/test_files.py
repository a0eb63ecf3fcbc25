"""Key files and envelope files, whole and damaged."""

import io
import json
import random
import sys

import pytest

from stealth_model.crypto import (
    SCHEMES,
    BadEnvelope,
    Envelope,
    Key,
    Keyring,
    RawKey,
    Variant,
    encrypt,
    load_key,
    open_id,
    parse_key,
    read_envelopes,
    unlock,
    write_envelopes,
)
from stealth_model.crypto.plaintext import decrypt
from stealth_model.data import decoding
from stealth_model.errors import StealthError

RAW = RawKey("aes-cbc", bytes(range(16)))
KEYS = [Key(bytes(range(32))), RAW, Keyring({"é": RAW})]
KEYS.append(Keyring.of(*KEYS))
ODD_VALUES = [None, True, 0, -1, 2, 1e999, "", "AAAA", "é", "\ud800", [], [[]], {}, {"a": 1}]


def mutations(line, count, seed):
    """Seeded damage to the bytes, and then every field in turn replaced or dropped."""
    generator = random.Random(seed)
    for _ in range(count):
        start = generator.randrange(len(line))
        filler = generator.choice([b"", generator.randbytes(1), generator.choice(line).to_bytes()])
        yield line[:start] + filler + line[start + generator.choice([0, 1, 1, 1, 4, 999]) :]
    for value in structural_changes(json.loads(line)):
        yield json.dumps(value).encode()


def structural_changes(value):
    yield from ODD_VALUES
    if isinstance(value, list):
        yield from ([changed] for changed in structural_changes(value[0]))
    elif isinstance(value, dict):
        for name, inner in value.items():
            yield {key: kept for key, kept in value.items() if key != name}
            yield from (value | {name: changed} for changed in structural_changes(inner))


def read(content):
    return list(read_envelopes(io.BytesIO(content)))


@pytest.mark.parametrize("key", KEYS)
def test_a_key_file_is_private_and_never_overwritten(key, tmp_path):
    path = tmp_path / "clé de test"
    key.save(path)
    for overwrite in (Key.generate().save, lambda path: write_envelopes(path, [])):
        with pytest.raises(StealthError, match="never overwritten"):
            overwrite(path)
    assert load_key(path) == key
    assert list(tmp_path.iterdir()) == [path]
    assert sys.platform == "win32" or path.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_survive_a_windows_editor(key, encoding):
    envelope = encrypt("fever", key)
    assert parse_key(f"{key.to_json()}\r\n".encode(encoding)) == key
    assert read(f"{envelope.to_json()}\r\n\r\n".encode(encoding) * 2) == [envelope] * 2


def test_a_key_given_in_place_of_a_path_is_not_repeated():
    with pytest.raises(StealthError, match="Cannot read the key file") as caught:
        load_key("00112233445566778899aabbccddeeff")
    assert "0011" not in str(caught.value)


def test_bad_lines_keep_their_places(key, monkeypatch):
    monkeypatch.setattr(decoding, "MAX_LINE_CHARACTERS", 1000)
    line = encrypt("fever", key, id='a"1').to_json().encode()
    refused = BadEnvelope("b", "Too long.")
    lines = [line[:-30], b"\xff\xfesecret", key.to_json().encode(), b"[" * 999, b"x" * 200_000]
    *bad, kept, last = read(b"\n".join([*lines, refused.to_json().encode(), line]))
    assert [open_id(row, key) for row in bad] == ['a"1', None, None, None, None]
    causes = ["cut short", "Line 2", "not an envelope", "malformed", "Line 5 is over"]
    assert all(cause in row.error for cause, row in zip(causes, bad, strict=True))
    assert "secret" not in bad[1].error
    assert kept == refused
    assert decrypt(last, key) == "fever"


def test_a_failed_write_keeps_the_earlier_file(key, tmp_path):
    def failing():
        yield encrypt("fever", key)
        raise StealthError("Bad row.")

    earlier = encrypt("cholera", key)
    write_envelopes(tmp_path / "out", [earlier])
    with pytest.raises(StealthError, match="Bad row"):
        write_envelopes(tmp_path / "out", failing())
    assert list(read_envelopes(tmp_path / "out")) == [earlier]


def test_a_fuzzed_envelope_is_refused_in_one_line_or_opens(key, scheme):
    line = encrypt("typhoid fever", key, scheme=scheme, id="7").to_json().encode()
    refusals = 0
    for row in (row for changed in mutations(line, 150, scheme) for row in read(changed)):
        try:
            text = decrypt(Envelope.from_json(row.to_json()), key)
        except StealthError as error:
            assert "\n" not in str(error)
            refusals += 1
        else:
            assert open_id(row, key) == "7"
            assert text == "typhoid fever" or not SCHEMES[scheme].authenticated
    assert refusals > 250


def test_an_imported_envelope_of_any_shape_is_refused_or_opens(scheme):
    generator, sizes = random.Random(scheme), SCHEMES[scheme]
    key = RawKey(scheme, generator.randbytes(sizes.key_bytes))
    nonces = [0, 1, 7, 8, 12, 13, 15, 16, 24, 129]
    for nonce, size, tag in ((n, s, t) for n in nonces for s in (0, 5, 80) for t in (0, 8, 13, 16)):
        variant = Variant(b"\xff" * nonce, generator.randbytes(size), generator.randbytes(tag))
        try:
            (keyed,) = unlock(Envelope("1", scheme, (variant,)), key).variants
        except StealthError:
            continue
        assert not sizes.authenticated
        assert len(keyed.ciphertext) == len(keyed.keystream) <= size


def test_a_fuzzed_imported_envelope_never_crashes():
    envelope = Envelope("1", "aes-cbc", (Variant(bytes(16), bytes(16), b""),), key_id="é")
    for changed in mutations(envelope.to_json().encode(), 300, 0):
        for row in read(changed):
            with pytest.raises(StealthError):
                unlock(Envelope.from_json(row.to_json()), KEYS[2])


@pytest.mark.parametrize("key", KEYS)
def test_a_fuzzed_key_is_refused_without_being_shown(key):
    refusals = 0
    for changed in mutations(key.to_json().encode(), 500, 0):
        try:
            parsed = parse_key(changed)
        except StealthError as error:
            assert "AAEC" not in str(error)
            assert error.__cause__ is None
            refusals += 1
        else:
            assert parse_key(parsed.to_json()) == parsed
    assert refusals > 400
