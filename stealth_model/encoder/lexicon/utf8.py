"""UTF-8 decoding at every position at once, with no branch on a byte's value."""

from torch import Tensor

from stealth_kernels.scan import shifted

POINT_BITS = 21
_LAST_POINT = 0x10FFFF


def decode(octets: Tensor) -> tuple[Tensor, Tensor]:
    """Label each of `octets` [positions] with `place << POINT_BITS | code point`.

    `place` is the byte's index within its character. Also returns which bytes belong to a
    well-formed character; the others are labelled 0.
    """
    trailing = (octets & 0xC0) == 0x80
    payload = octets & 0x3F
    formed = octets < 0x80
    labels = octets * formed
    points, complete = octets, octets >= 0
    for size, lead, least in (2, 0xC0, 0x80), (3, 0xE0, 0x800), (4, 0xF0, 0x10000):
        complete = complete & shifted(trailing, 1 - size)
        points = (points << 6) | shifted(payload, 1 - size)
        point = points & ((1 << (5 * size + 1)) - 1)
        leads = complete & ((octets >> (7 - size)) == (lead >> (7 - size)))
        leads = leads & (point >= least) & (point <= _LAST_POINT) & ((point >> 11) != 0x1B)
        for place in range(size):
            labels = labels + shifted((point + (place << POINT_BITS)) * leads, place)
            formed = formed | shifted(leads, place)
    return labels, formed
