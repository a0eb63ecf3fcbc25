"""Heads and a glossary for the tiny encoder, and a short way from texts to their mentions."""

import torch

from stealth_kernels.scan import shifted
from stealth_model.crypto import Key, encrypt, unlock
from stealth_model.encoder.lexicon import Lexicon
from stealth_model.findings.finder import Finder
from stealth_model.findings.glossary import LONGEST_MEANING, Glossary
from stealth_model.findings.layout import Heading
from stealth_model.findings.phrases import PhraseTable, phrases_of
from stealth_model.findings.slots import slots_for
from stealth_model.findings.tagger import Kind, Logits, Tagger, TaggerConfig

KEY = Key.generate()
MEANINGS = {
    "aki": "acute kidney injury",
    "astma": "asthma",
    "hart": "heart",
    "hart stop": "heart failure",
}
MARKS = {
    "+": Kind.PRESENT,
    "(": Kind.PRESENT,
    "!": Kind.PRESENT,
    "-": Kind.ABSENT,
    "^": Kind.FAMILY,
    "@": Kind.HISTORICAL,
    "%": Kind.POSSIBLE,
    "~": Kind.ASIDE,
    ",": Kind.NOTHING,
    ")": Kind.NOTHING,
}


def lexicon_of(encoder):
    return Lexicon.from_tokenizer(encoder.space.reference.tokenizer_file)


def glossary_of(encoder, meanings=MEANINGS):
    lexicon = lexicon_of(encoder)
    spelt = lexicon.read_public(list(meanings.values()))
    rows = torch.zeros(1 + len(meanings), LONGEST_MEANING, dtype=torch.int16)
    for row, ids in zip(rows[1:], spelt.ids.split(spelt.slots), strict=True):
        row[: len(ids)] = ids
    numbers = {phrase: n for n, phrase in enumerate(phrases_of(list(meanings), lexicon), 1)}
    return Glossary(PhraseTable.of(numbers), rows)


def random_finder(encoder):
    """Its weights are large enough to give every kind of tag."""
    with torch.random.fork_rng():
        torch.manual_seed(0)
        tagger = Tagger(TaggerConfig(encoder.space.fingerprint, encoder.config.width, 16, 16, 2))
        for weight in tagger.parameters():
            if weight.ndim > 1:
                torch.nn.init.normal_(weight, std=0.5)
                weight.data -= weight.mean(1, keepdim=True)  # or what all pieces share would decide
    return Finder(encoder, tagger.eval(), glossary_of(encoder))


def logits_of(kinds, begins, addressed):
    scores = 20.0 * (kinds[:, None] == torch.arange(len(Kind)))
    return Logits(scores, 20 * begins - 10, addressed - 0.5, torch.zeros(len(kinds), len(Heading)))


def scripted_finder(encoder, script):
    """A character for each piece: `.` for none, or the initial of a kind, as a capital to begin.

    The kinds are p, a, f, h, m (maybe) and s (aside).
    """
    kinds = torch.tensor([".pafhms".index(letter.lower()) for letter in script])
    begins = torch.tensor([float(letter.isupper()) for letter in script])
    return Finder(encoder, lambda *_: logits_of(kinds, begins, 0 * begins), glossary_of(encoder))


class MarkedHead(torch.nn.Module):
    """Does as a note's own `MARKS` say: each opens a mention, and the visit addresses those of `!`.

    It works by masks alone, so the privacy tests can trace it.
    """

    def __init__(self, encoder):
        super().__init__()
        ids = lexicon_of(encoder).read_public(list(MARKS)).ids
        self.register_buffer("rows", encoder.backbone.reader.fetch(ids, "table").detach())
        self.register_buffer("kinds", torch.tensor(list(MARKS.values())))

    def forward(self, inputs, states, layout):
        which = (inputs[:, None] - self.rows).abs().sum(2) < 1e-3
        is_mark, addresses = which.sum(1) > 0, which[:, list(MARKS).index("!")].long()
        own = (which * self.kinds).sum(1), addresses
        kinds, addressed = layout.latest(is_mark | ~layout.follows, *own)
        return logits_of(kinds * ~is_mark, shifted(is_mark, 1).float(), addressed.float())


def marked_finder(encoder):
    return Finder(encoder, MarkedHead(encoder), glossary_of(encoder))


def chunk_of(encoder, texts, pad=False, lookup="table"):
    messages = [unlock(encrypt(text, KEY, pad=pad), KEY) for text in texts]
    [chunk] = encoder.encode(messages, lookup, keep_states=True)
    return chunk


def read(finder, *texts, pad=False, lookup="table"):
    slots = [slots_for(len(text.encode())) for text in texts]
    return finder.read(chunk_of(finder.encoder, texts, pad, lookup), slots, lookup)


def quoted(text, mentions):
    """The words of each mention of a lone note, in the order of their slots."""
    slots = mentions.slots
    spans = torch.stack([slots.starts, slots.ends], 1)[slots.assertions > 0]
    return [text.encode()[start:end].decode() for start, end in spans.tolist()]


def alone(encoder, *texts):
    return chunk_of(encoder, texts).encoded.messages
