"""A client that follows docs/service/protocol.md, and imports nothing from the project.

python other_client.py URL PUBLIC_KEY_FILE TEXT...    # prints a JSON line for each text
"""

import base64
import hashlib
import json
import os
import struct
import sys
from http.client import HTTPConnection
from pathlib import Path

from cryptography.hazmat.primitives import hashes, hpke
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

SUITE = hpke.Suite(hpke.KEM.X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.AES_256_GCM)
ASSOCIATED = b"stealth-envelope/1/aes-gcm/1/1/"
FINDINGS, EVIDENCE, CODES = 1, 2, 4
STATUSES = ["match", "related", "no_match", "error"]
ASSERTIONS = [None, "present", "absent", "family", "historical", "possible"]
SIDES = [None, "left", "right", "bilateral", "typed"]
CHRONIC = 8


def hkdf(key, salt, info, size):
    return HKDF(hashes.SHA256(), size, salt, info).derive(key)


def b64(data):
    return base64.b64encode(data).decode()


def envelope(text, key, salt, nonce):
    data, size = text.encode(), 64
    while size < len(data):
        size *= 2
    message_key = hkdf(key, salt, b"key/stealth-envelope/1/aes-gcm/0/0", 32)
    sealed = AESGCM(message_key).encrypt(nonce, data.ljust(size, b"\xff"), ASSOCIATED)
    check = hkdf(key, salt, b"check/stealth-envelope/1", 8)
    check += hkdf(key, salt, b"header/" + ASSOCIATED, 8)
    variant = {"nonce": b64(nonce), "ciphertext": b64(sealed[:-16]), "tag": b64(sealed[-16:])}
    fields = {"format": "stealth-envelope", "version": 1, "id": "", "scheme": "aes-gcm"}
    fields |= {"padded": True, "salt": b64(salt), "check": b64(check), "variants": [variant]}
    return json.dumps(fields, separators=(",", ":")).encode() + b"\n"


def content(key, envelopes, token="", top_k=1, flags=0):
    settings = token.encode().ljust(128, b"\0") + top_k.to_bytes(2, "big") + bytes([flags])
    return key + settings + b"".join(envelopes)


def request(public, inside):
    header = b"STLQ\x01" + hashlib.sha256(public).digest()[:8]
    return header + SUITE.encrypt(inside, X25519PublicKey.from_public_bytes(public), info=header)


def parts(reply, key, sent):
    assert reply[:5] == b"STLR\x01"
    reply_key = hkdf(key, reply[5:37], b"reply/stealth-service/1", 32)
    rest = AESGCM(reply_key).decrypt(bytes(12), reply[37:], sent[:45])
    while rest:
        end = 4 + int.from_bytes(rest[:4], "big")
        yield rest[4:end]
        rest = rest[end:]


def entry(row):
    row_id, text, columns = json.loads(row[4:].strip(b"\0"))
    return {
        "id": row_id,
        "text": text,
        "score": struct.unpack_from("<i", row)[0] / 100_000,
        **columns,
    }


def answer(record):
    version, width, rows, slots, status, confidence, shown, _, found = struct.unpack_from(
        "<9i", record
    )
    assert version == 2 or (version, slots) == (1, 0)
    starts = range(424, 424 + shown * (4 + width), 4 + width)
    result = {
        "status": STATUSES[status],
        "confidence": confidence / 100 or None,
        "error": record[40:424].rstrip(b"\0").decode() or None,
        "candidates": [entry(record[start : start + 4 + width]) for start in starts],
    }
    return result | note(record[424 + rows * (4 + width) :], found) if slots else result


def note(rest, found):
    flags, entry_size, assessed = struct.unpack_from("<3i", rest)
    size, findings = 68 + entry_size, {}
    for slot in (rest[start : start + size] for start in range(12, 12 + found * size, size)):
        kind, status, _, number, addressed, start, end, side, sureness = struct.unpack_from(
            "<9i", slot
        )
        codes = [slot[at : at + 8].rstrip(b"\0").decode() for at in range(36, 68, 8)]
        findings[number] = {
            "assertion": ASSERTIONS[kind],
            "addressed": bool(addressed),
            "entry": entry(slot[68:]) if entry_size and STATUSES[status] != "no_match" else None,
            "evidence": [start, end] if flags & EVIDENCE else None,
            "codes": list(filter(None, codes)),
            "side": SIDES[side % CHRONIC],
            "chronic": side >= CHRONIC,
            "code_confidence": sureness / 100,
        }
    return {"assessed": bool(assessed), "findings": [findings[n] for n in sorted(findings)]}


def main(url, key_file, *texts):
    public = base64.b64decode(json.loads(Path(key_file).read_text())["x25519"])
    key = os.urandom(32)
    envelopes = [envelope(text, key, os.urandom(16), os.urandom(12)) for text in texts]
    sent = request(public, content(key, envelopes, os.environ.get("STEALTH_TOKEN", ""), top_k=2))
    connection = HTTPConnection(url.removeprefix("http://"))
    connection.request("POST", "/v1/answers", sent, {"Content-Type": "application/octet-stream"})
    response = connection.getresponse()
    if response.status != 200:
        sys.exit(f"Refused with status {response.status}.")
    _description, *records = parts(response.read(), key, sent)
    for record in records:
        print(json.dumps(answer(record)))


if __name__ == "__main__":
    main(*sys.argv[1:])
