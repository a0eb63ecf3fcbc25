"""The limit on a text's size, and the padding that hides its length."""

MAX_TEXT_BYTES = 64 * 1024
PAD_BYTE = 0xFF
"""UTF-8 never holds this byte, so the text ends where its run starts and no field says where."""

_SMALLEST_BUCKET = 64


def padded_size(size: int) -> int:
    """The next power of two, and at least 64."""
    return max(_SMALLEST_BUCKET, 1 << (size - 1).bit_length())


def pad_to_bucket(data: bytes) -> bytes:
    return data.ljust(padded_size(len(data)), bytes([PAD_BYTE]))
