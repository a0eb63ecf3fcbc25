"""Project Wycheproof's vectors, through the same checks as imported ciphertext."""

import json
from collections import Counter

import pytest

from stealth_model.crypto import DAMAGED, SCHEMES, Envelope, RawKey, Variant, ciphers, unlock
from stealth_model.errors import StealthError

FILES = {
    "aes_gcm_test.json": "aes-gcm",
    "aes_eax_test.json": "aes-eax",
    "aes_ccm_test.json": "aes-ccm",
    "aes_cbc_pkcs5_test.json": "aes-cbc",
    "aead_aes_siv_cmac_test.json": "aes-siv",
    "aes_siv_cmac_test.json": "aes-siv",
}
# EAX with an empty nonce, and CCM with a tag of 4 or 6 bytes.
VALID_AT_REFUSED_SIZES = {"aes-eax": 6, "aes-ccm": 48}


def parts(case, name):
    secret, nonce, associated, ciphertext, tag = (
        bytes.fromhex(case.get(field, "")) for field in ("key", "iv", "aad", "ct", "tag")
    )
    if name == "aes-siv" and "tag" not in case:
        tag, ciphertext = ciphertext[:16], ciphertext[16:]
    return secret, Variant(nonce, ciphertext, tag), associated


@pytest.mark.parametrize(("file", "name"), FILES.items())
def test_valid_cases_open_and_invalid_ones_do_not(shared_data, file, name):
    scheme, outcomes = SCHEMES[name], Counter()
    groups = json.loads((shared_data / "vectors" / file).read_text())["testGroups"]
    for case in (case for group in groups for case in group["tests"]):
        secret, variant, associated = parts(case, name)
        envelope, key = Envelope("1", name, (variant,), associated=associated), RawKey(name, secret)
        accepted = len(variant.nonce) in scheme.nonce_sizes and len(variant.tag) in scheme.tag_sizes
        if accepted and case["result"] == "valid":
            (keyed,) = unlock(envelope, key).variants
            assert ciphers.xor(keyed.ciphertext, keyed.keystream).hex() == case["msg"], case["tcId"]
            if len(variant.tag) == scheme.tag_bytes:
                message = bytes.fromhex(case["msg"])
                assert ciphers.seal(scheme, secret, variant.nonce, message, associated) == variant
        else:
            with pytest.raises(StealthError) as caught:
                unlock(envelope, key)
            assert (str(caught.value) == DAMAGED) == accepted, case["tcId"]
        outcomes[case["result"], accepted] += 1
    assert outcomes["invalid", True] > 0
    assert outcomes["valid", True] > 0
    assert outcomes["valid", False] == VALID_AT_REFUSED_SIZES.get(name, 0)
