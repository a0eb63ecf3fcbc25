"""Hold some texts out of training, so that no text is in two parts."""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from stealth_model.data.records import text_identity
from stealth_model.encoder import Space
from stealth_model.encoder.lexicon import Lexicon
from stealth_model.errors import StealthError

Part = Literal["train", "validation", "test"]

MIN_TEXTS = 50
_ONE_HELD_OUT_IN = 7


@dataclass(frozen=True)
class Splits:
    train: list[str] = field(repr=False)
    validation: list[str] = field(repr=False)
    test: list[str] = field(repr=False)


class LabelledText(NamedTuple):
    text: str
    label: str
    group: str
    """Examples of one group are held out together, or not at all."""


def part_of(text: str) -> Part:
    """Depends on the text alone, so what one run holds out, every run holds out."""
    tenth = int.from_bytes(_identity(text)) % 10
    return "test" if tenth == 0 else "validation" if tenth == 1 else "train"


def split(texts: Iterable[str], space: Space, *, max_bytes: int, held_out: int) -> Splits:
    """Drop repeats and unreadable texts, and keep at most `held_out` to validate and to test.

    A text over `max_bytes` becomes several passages, which all stay in its part.
    """
    found: dict[bytes, tuple[str, Part]] = {}
    for text in texts:
        part = part_of(text)
        for passage in passages(text, max_bytes):
            found.setdefault(_identity(passage), (passage, part))

    shuffled = [found[identity] for identity in sorted(found)]
    unreadable = _unreadable((passage for passage, _ in shuffled), space)
    parts: dict[Part, list[str]] = {"train": [], "validation": [], "test": []}
    for passage, part in shuffled:
        if passage not in unreadable:
            parts[part].append(passage)

    total = sum(map(len, parts.values()))
    if total < MIN_TEXTS or min(map(len, parts.values())) < 2:
        raise StealthError(
            f"Too little data: {total} distinct texts. Training needs at least {MIN_TEXTS}, "
            "with two or more in each held-out tenth. Add more."
        )
    return Splits(parts["train"], parts["validation"][:held_out], parts["test"][:held_out])


def split_examples(
    examples: list[LabelledText],
    space: Space,
    *,
    max_bytes: int,
    held_out: int,
    seen: Iterable[str],
) -> tuple[list[LabelledText], list[LabelledText]]:
    """The examples to train on, and about `held_out` others, but no more than a seventh.

    Labels are dear, so all the rest are trained on, and every label keeps an example. No held-out
    text is a training text or one of `seen`. A text over `max_bytes` is trained on in passages,
    and a repeated example as often as it is given.
    """
    unreadable = _unreadable((example.text for example in examples), space)
    groups = defaultdict(list)
    for example in examples:
        if example.text not in unreadable:
            groups[_identity(example.group)].append(example)
    left = Counter(example.label for group in groups.values() for example in group)
    total = len({text_identity(e.text) for group in groups.values() for e in group})
    taken = set(map(text_identity, seen))

    training: list[LabelledText] = []
    held: list[LabelledText] = []
    for _, group in sorted(groups.items()):
        wanted = len(held) < min(held_out, total // _ONE_HELD_OUT_IN)
        new = wanted and not any(text_identity(example.text) in taken for example in group)
        if new and all(left[example.label] > len(group) for example in group):
            left.subtract(example.label for example in group)
            held += group
        else:
            training += [e._replace(text=p) for e in group for p in passages(e.text, max_bytes)]
    taken = {text_identity(example.text) for example in training}
    distinct = {(text_identity(example.text), example.label): example for example in held}
    held = [example for (text, _), example in distinct.items() if text not in taken]
    if total < MIN_TEXTS or len(left) < 2 or len(held) < 2:
        raise StealthError(
            f"Too little data: {total} distinct texts with {len(left)} labels. Training needs "
            f"{MIN_TEXTS} texts and two labels, with several texts to a label. "
            "Add more, or check `label_column`."
        )
    unreadable = _unreadable((example.text for example in training), space)
    return [example for example in training if example.text not in unreadable], held


def passages(text: str, max_bytes: int) -> Iterator[str]:
    """Cut after a sentence where possible, else after a word, else after a character."""
    rest = text.encode(errors="replace")
    while len(rest) > max_bytes:
        head = rest[:max_bytes].decode(errors="ignore")
        if cut := re.match(r".+[.!?]\s", head, re.DOTALL) or re.match(r".+\s", head, re.DOTALL):
            head = cut[0]
        yield head.rstrip()
        rest = rest[len(head.encode()) :]
    yield rest.decode()


def _unreadable(texts: Iterable[str], space: Space) -> set[str]:
    """Those with no pieces. An ASCII letter always makes one, so most need not be read."""
    doubtful = [text for text in texts if not re.search("[A-Za-z]", text)]
    slots = Lexicon.from_tokenizer(space.reference.tokenizer_file).read_public(doubtful).slots
    return {text for text, count in zip(doubtful, slots, strict=True) if not count}


def _identity(text: str) -> bytes:
    return hashlib.sha256(text_identity(text).encode(errors="replace")).digest()
