import pytest

from stealth_model.crypto import Key, encrypt, unlock


@pytest.fixture(scope="session")
def sealed():
    """Texts -> what the encoder is given for them."""
    key = Key.generate()
    return lambda texts, pad=False, **options: [
        unlock(encrypt(text, key, pad=pad, **options), key) for text in texts
    ]
