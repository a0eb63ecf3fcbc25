"""Each scheme that is only imported, as its usual library writes it: nonce, ciphertext and tag."""

import os
from base64 import urlsafe_b64decode, urlsafe_b64encode

from Crypto.Cipher import AES, ChaCha20_Poly1305
from cryptography.fernet import Fernet
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305


def cfb8(secret, data):
    cipher = AES.new(secret, AES.MODE_CFB)  # 8-bit segments are PyCryptodome's default
    return cipher.iv + cipher.encrypt(data)


def fernet(secret, data):
    return urlsafe_b64decode(Fernet(urlsafe_b64encode(secret)).encrypt(data))


def chacha(secret, data):
    nonce = os.urandom(12)
    return nonce + ChaCha20Poly1305(secret).encrypt(nonce, data, None)


def xchacha(secret, data):
    cipher = ChaCha20_Poly1305.new(key=secret, nonce=os.urandom(24))
    return cipher.nonce + b"".join(cipher.encrypt_and_digest(data))


SEALERS = {
    "aes-cfb8": cfb8,
    "fernet": fernet,
    "chacha20-poly1305": chacha,
    "xchacha20-poly1305": xchacha,
}
