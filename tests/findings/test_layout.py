"""What the head is told of lines, spaces, capitals and the headings above a piece."""

import torch

from stealth_model.findings.layout import Heading, NoteLayout
from tests.findings.reading import lexicon_of


def layout_of(encoder, *texts):
    pieces = lexicon_of(encoder).read_public(texts, locate=True)
    follows = torch.cat([torch.arange(count) > 0 for count in pieces.slots])
    return NoteLayout.of(pieces.extents, follows, max(pieces.slots))


def test_every_kind_of_line_break_gives_the_same_cues(tiny_encoder):
    text = "LUNG:\nfevers  Pain\n\na"
    layout = layout_of(tiny_encoder, text)
    assert layout.breaks.tolist() == [2, 0, 1, 0, 0, 2]
    continues, touches, wide, line, paragraph, last, capital, _, upper, _ = layout.cues().T.tolist()
    assert (continues, touches, wide) == (
        [0, 0, 0, 1, 0, 0],
        [0, 1, 0, 1, 0, 0],
        [0, 0, 0, 0, 1, 0],
    )
    assert (line, paragraph, last) == ([1, 0, 1, 0, 0, 1], [1, 0, 0, 0, 0, 1], [0, 1, 0, 0, 1, 1])
    assert (capital, upper) == ([1, 0, 0, 0, 1, 0], [1, 0, 0, 0, 0, 0])
    for ending in "\r\n", "\r", "\u2028":
        other = layout_of(tiny_encoder, "fever\n", text.replace("\n", ending))
        assert torch.equal(other.cues()[1:], layout.cues())


def test_a_heading_governs_thousands_of_pieces_and_ends_with_its_note(tiny_encoder):
    layout = layout_of(tiny_encoder, "a\n" * 5000, "b " * 3)
    headings = torch.zeros(5003, dtype=torch.int64)
    headings[2], headings[4500] = Heading.FAMILY, Heading.DENIED
    section, latest = (
        cues[:, : len(Heading)].argmax(1).tolist()
        for cues in layout.heading_cues(headings).chunk(2, 1)
    )
    assert section == [0] * 2 + [Heading.FAMILY] * 4998 + [0] * 3
    assert latest == [0] * 2 + [Heading.FAMILY] * 4498 + [Heading.DENIED] * 500 + [0] * 3
