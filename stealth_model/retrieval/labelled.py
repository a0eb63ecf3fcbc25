"""Indexes of labelled messages. The messages are private, so only their labels are stored."""

import hmac
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from stealth_model._io import digest
from stealth_model.data import Record
from stealth_model.data.labels import column_of
from stealth_model.data.tables import fold
from stealth_model.encoder import Space
from stealth_model.errors import UsageError
from stealth_model.retrieval.manifest import IndexSettings
from stealth_model.retrieval.segment import columns_of
from stealth_model.retrieval.storage import EmbeddedRows

# Columns are known by their names, in lower case and with a space between words.
_LABEL = re.compile(r"label|intent")
_LIKE_LABEL = re.compile(
    r".*\b(label|intent|(sub)?categor(y|ie)|class(e|ification)?|topic|tag|type|theme|reason|queue"
    r"|team|department|sentiment|target)s?\b.*"
)
_ANSWER = re.compile(r".*\banswers?\b.*|reply|response")
_CODE = re.compile(r"(.* )?(codes?|icd ?(10)?( ?cm)?)")
_PERSON = re.compile(
    r"(patient|customer|visit|encounter|ticket)( ?(id|no|number|name))?|mrn|dob|date of birth"
)
_NOTE = re.compile(r".*\b(note|complaint|assessment|narrative|transcript)s?\b.*")
_MESSAGE = re.compile(r".*\b(message|body|comment|query|utterance)s?\b.*")
_DESCRIPTION = re.compile(r".*\b(description|definition)\b.*")
_PROSE = re.compile(r"(\w\w[.?!]\s+|\n)[A-Z]|^(\S+\s+){40}")
_TAG_DIGITS = 12
_STORED_ID = re.compile(r"([0-9a-f]{12})-[0-9a-f]{12}")


def with_labels(
    settings: IndexSettings,
    rows: list[Record],
    text_columns: Callable[[], list[str]],
    space: Space,
    label_column: str | None,
    show_texts: bool,
) -> IndexSettings:
    """`settings` for a corpus that begins with `rows`, once it is known what those are."""
    if label_column:
        column = _column_in(rows, label_column)
        if settings.group_by not in (None, column):
            raise UsageError("Labels are the groups of their index. Leave out `group_by`.")
    elif show_texts or settings.builtin:
        return settings
    else:
        column, is_sure = _labels_in(rows, text_columns, settings.group_by, space)
        if column and not is_sure:
            raise UsageError(
                f"These rows may be private messages with labels in {column!r}. "
                "Name that column with `label_column` to answer with labels alone, or give "
                "`show_texts=True` if every sender may see whole rows."
            )
    if not column:
        return settings
    # No sender has the messages, so none can know this, and equal files give equal indexes.
    salt = None if show_texts else digest([row.text for row in rows])
    return replace(settings, group_by=column, salt=salt)


def check_additions(
    settings: IndexSettings,
    rows: list[Record],
    text_columns: Callable[[], list[str]],
    space: Space,
    show_texts: bool,
) -> None:
    """Refuse new `rows` that lack an index's labels, or may be private and would be shown."""
    if settings.labelled:
        if show_texts:
            raise UsageError("This index keeps only labels. Build it again with `show_texts=True`.")
        if rows:
            _column_in(rows, str(settings.group_by))
    elif not show_texts and (column := _labels_in(rows, text_columns, None, space)[0]):
        raise UsageError(
            f"These rows may be private messages with labels in {column!r}, and this index answers "
            "with whole rows. Build another with `label_column`, or give `show_texts=True` if "
            "every sender may see them."
        )


def _column_in(rows: list[Record], column: str) -> str:
    return column_of(Record("", "", dict.fromkeys(columns_of(rows), "")), column, "The corpus")


def _labels_in(
    rows: list[Record], text_columns: Callable[[], list[str]], group_by: str | None, space: Space
) -> tuple[str, bool]:
    """The column that may hold labels, or "" for a public corpus, and whether it surely does."""
    columns, tuning = columns_of(rows), space.tuning
    labels, answers, codes = (_named(name, columns) for name in (_LABEL, _ANSWER, _CODE))
    if tuning and not (tuning.calibration and tuning.calibration.corpora):
        labels += [column for column in columns if fold(column) == fold(tuning.column)]
    if labels and not answers and group_by in (None, *labels):
        return group_by or labels[0], True
    groups, alike = [group_by] if group_by else [], _named(_LIKE_LABEL, columns)
    if labels or _named(_PERSON, columns):
        doubtful = labels + groups + codes + alike + answers
    elif answers:
        doubtful = []
    elif group_by and group_by not in codes:
        doubtful = groups
    elif codes and _are_notes(rows, text_columns(), codes[0]):
        doubtful = codes
    elif any(fold(code) == "code" or not _repeats(rows, code) for code in codes):
        doubtful = []  # a code list may have categories
    else:
        doubtful = groups + [column for column in alike if _repeats(rows, column)]
    return next(iter(doubtful), ""), False


def _are_notes(rows: list[Record], text_columns: list[str], code: str) -> bool:
    """Whether texts with codes were written about people, and are not the codes' own names."""
    if _named(_NOTE, text_columns) or (_named(_MESSAGE, text_columns) and _repeats(rows, code)):
        return True
    is_prose = 2 * sum(bool(_PROSE.search(row.text)) for row in rows) > len(rows)
    return is_prose and not _named(_DESCRIPTION, text_columns)


def _repeats(rows: list[Record], column: str) -> bool:
    """Whether most rows that have a value there share it with another."""
    counts = Counter(filter(None, (answer_of(row, column, None) for row in rows)))
    return 2 * sum(count for count in counts.values() if count > 1) > counts.total()


def _named(name: re.Pattern[str], columns: list[str]) -> list[str]:
    words = (re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", " ", column) for column in columns)
    return list(compress(columns, map(name.fullmatch, map(fold, words))))


def answer_of(row: Record, column: str, length: int | None) -> str:
    return row.fields.get(column, "").strip().casefold()[:length]


@dataclass(frozen=True)
class Mask:
    """How an index stores a row. A public corpus's rows stay as they are.

    A labelled message keeps only its label, which is its text too. Its id is made of keyed hashes
    of its own id and text, by which it can still be replaced or removed.
    """

    settings: IndexSettings

    def stored(self, row: Record) -> Record:
        if not self.settings.labelled:
            return row
        column = str(self.settings.group_by)
        label = row.fields.get(column, "").strip()
        tags = self.key("id", row.id), self.key("text", row.text)
        return Record("-".join(tags), label, {column: label})

    def batch(self, embedded: EmbeddedRows, space: Space) -> EmbeddedRows:
        """A message with no label, or that cannot be read, is skipped as an empty one is."""
        if not self.settings.labelled:
            return embedded
        vectors, messages = embedded
        rows = list(map(self.stored, messages))
        useless = np.array(space.legibility.unreadable([message.text for message in messages]))
        useless |= [not row.text for row in rows]
        return np.where(useless[:, None], np.float32("nan"), vectors), rows

    def key(self, column: str, value: str) -> str:
        """What `cell` gives for a row that had this `value` before it was stored."""
        if self.settings.salt is None or column not in ("id", "text"):
            return value
        if column == "id" and (shown := _STORED_ID.fullmatch(value)):  # as an answer gives it
            return shown[1]
        content = f"{column} {value}".encode(errors="surrogatepass")
        return hmac.new(self.settings.salt.encode(), content, "sha256").hexdigest()[:_TAG_DIGITS]

    def cell(self, stored: Record, column: str) -> str | None:
        own = stored.id.partition("-")[::2] if self.settings.labelled else (stored.id, stored.text)
        return (stored.fields | dict(zip(("id", "text"), own, strict=True))).get(column)
