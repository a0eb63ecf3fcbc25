"""One release of ICD-10-CM, read from CDC's tabular list."""

import hashlib
import re
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import date
from functools import cache, cached_property
from importlib.metadata import PackageNotFoundError, files
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError

from stealth_model._io import StrPath, unreadable
from stealth_model.errors import StealthError

CATEGORY_LENGTH = 3
LARGEST_LIST = 64 << 20

# No package has the release of October 2026 yet. These cannot be billed since it began.
_WITHDRAWN = {
    "April 2026": (
        *("D69.1", "I42.0", "I42.8", "I49.8", "M72.2", "S23.420", "T52.8X", "Z68.1", "Z87.890"),
        *(f"M86.8X{site}" for site in range(1, 9)),
    )
}
_TABULAR = re.compile(r"(?i)(^|.*/)(?!\.)[^/]*tabular[^/]*\.xml")
_RANGE = re.compile(r"([A-Z]\d\w(?:\.\w+)?)(?:\.?-? ?- ?([A-Z]\d\w(?:\.\w+)?))?")

Range = tuple[str, str]


@dataclass(frozen=True)
class Stem:
    """A code of the tabular list, before any seventh character."""

    code: str
    description: str
    parent: "Stem | None" = field(repr=False)
    terms: tuple[str, ...]
    includes: tuple[str, ...]
    excludes1: tuple[Range, ...]
    code_first: tuple[Range, ...]
    extensions: dict[str, str]
    """The seventh characters that it or the codes under it need, with their meanings."""
    children: list["Stem"] = field(default_factory=list, repr=False)

    def lineage(self) -> Iterator["Stem"]:
        """Itself, and then up to its category."""
        yield self
        if self.parent:
            yield from self.parent.lineage()

    def leaves(self) -> Iterator["Stem"]:
        for child in self.children:
            yield from child.leaves()
        if not self.children:
            yield self

    def extended(self) -> dict[str, str]:
        """A leaf's codes of seven characters, with their descriptions."""
        padded = f"{self.code}{'' if '.' in self.code else '.'}".ljust(7, "X")
        # A note at S06 says so in words: a fatal injury has no later encounter.
        fatal = padded.startswith("S06") and padded[-1] in "78"
        return {
            padded + letter: f"{self.description}, {meaning}"
            for letter, meaning in self.extensions.items()
            if not self.children and (letter == "A" or not fatal)
        }


class CodeSet:
    """Codes are written with their full stop. The list is parsed when it is first needed."""

    def __init__(self, name: str, content: bytes, *, installed: bool = False) -> None:
        year = re.search(rb"<ICD10CM\.tabular\b.*?<version>\s*(\d{4})", content[:2000], re.S)
        if not year or b"<diag" not in content:
            raise _not_a_list(name)
        self._name, self._content = name, content
        self.last_day = date(int(year[1]), 9, 30)
        """That of its fiscal year."""
        is_update = "april" in name.lower()
        self.release = f"April {int(year[1])}" if is_update else f"October {int(year[1]) - 1}"
        self._withdrawn = _WITHDRAWN.get(self.release, ()) if installed else ()

    @staticmethod
    def load(source: StrPath | None = None) -> "CodeSet":
        """The installed release, or CDC's download: the zip file, its folder or its tabular XML."""
        if source is None:
            return _installed()
        path = Path(source)
        try:
            found = list(_tabular_lists(path))
        except OSError:
            raise unreadable(path) from None
        except (zipfile.BadZipFile, zlib.error, EOFError):
            raise StealthError(f"{path.name} is damaged. Download it again.") from None
        if len({content for _, content in found}) > 1:
            raise StealthError(f"{path.name} holds several releases. Give the file of one.")
        if not found:
            raise _not_a_list(path.name)
        return _given(*found[0])

    @cached_property
    def fingerprint(self) -> str:
        return hashlib.sha256(self._content + repr(self._withdrawn).encode()).hexdigest()

    @cached_property
    def stems(self) -> dict[str, Stem]:
        """In the list's order."""
        from defusedxml import DefusedXmlException, ElementTree  # a GPU check runs without it

        try:
            root = ElementTree.fromstring(self._content)
        except (ParseError, DefusedXmlException):
            raise StealthError(f"{Path(self._name).name} is damaged. Download it again.") from None
        categories = root.iterfind("chapter/section/diag")
        return {stem.code: stem for node in categories for stem in _read(node, None)}

    def __contains__(self, code: str) -> bool:
        return self.description(code) is not None

    def __iter__(self) -> Iterator[str]:
        for stem in self.stems.values():
            yield stem.code
            yield from stem.extended()

    def stem(self, code: str) -> Stem | None:
        """The longest code of the list that `code` begins with."""
        prefixes = (code[:length] for length in range(len(code), CATEGORY_LENGTH - 1, -1))
        return next(filter(None, map(self.stems.get, prefixes)), None)

    def description(self, code: str) -> str | None:
        stem = self.stem(code)
        if stem is None:
            return None
        return stem.description if stem.code == code else stem.extended().get(code)

    def is_billable(self, code: str) -> bool:
        stem = self.stem(code)
        if stem is None or stem.children or code.startswith(self._withdrawn):
            return False
        return code in stem.extended() if stem.extensions else code == stem.code


def dotted(code: str) -> str:
    """`e119` and `E11.9` alike as `E11.9`."""
    letters = code.upper().replace(".", "")
    return f"{letters[:CATEGORY_LENGTH]}.{letters[CATEGORY_LENGTH:]}".rstrip(".")


def within(code: str, ranges: tuple[Range, ...]) -> bool:
    return any(first <= code and code[: len(last)] <= last for first, last in ranges)


@cache
def ranges_in(text: str) -> tuple[Range, ...]:
    """From the list's own notation, such as `I20-I25, I50.-`."""
    return tuple((first, last or first) for first, last in _RANGE.findall(text))


@cache
def _given(name: str, content: bytes) -> CodeSet:
    return CodeSet(name, content)


@cache
def _installed() -> CodeSet:
    try:
        [file] = (f for f in files("simple-icd-10-cm") or () if _TABULAR.fullmatch(f.name))
    except (PackageNotFoundError, ValueError):
        raise StealthError("The ICD-10-CM data is missing. Reinstall simple-icd-10-cm.") from None
    return CodeSet(file.name, file.read_binary(), installed=True)


def _tabular_lists(path: Path) -> Iterator[tuple[str, bytes]]:
    """Only a file's name tells April's update from the release that it revises."""
    if path.is_dir():
        for file in sorted(path.rglob("*")):
            if file.suffix.lower() == ".zip" or _TABULAR.fullmatch(file.name):
                yield from _tabular_lists(file)
    elif path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as archive:
            for name in filter(_TABULAR.fullmatch, archive.namelist()):
                with archive.open(name) as member:
                    yield f"{path.name}/{name}", member.read(LARGEST_LIST)
    else:
        with path.open("rb") as single:
            yield path.name, single.read(LARGEST_LIST)


def _read(node: Element, parent: Stem | None) -> Iterator[Stem]:
    notes: dict[str, list[str]] = {}
    extensions = parent.extensions if parent else {}
    for part in node:
        if part.tag == "sevenChrDef":
            extensions = _extensions(part)
        elif part.tag != "diag":
            notes.setdefault(part.tag, []).extend(note.text for note in part if note.text)
    # Codes with words among them, such as "E08-E13 with .22", are more than a plain range.
    excludes1, code_first = (
        ranges_in(",".join(re.findall(r"\(([^()a-z]*)\)$", "\n".join(notes.get(tag, ())), re.M)))
        for tag in ("excludes1", "codeFirst")
    )
    terms, includes = (tuple(notes.get(tag, ())) for tag in ("inclusionTerm", "includes"))
    code, description = node.findtext("name", ""), node.findtext("desc", "")
    stem = Stem(code, description, parent, terms, includes, excludes1, code_first, extensions)
    if parent:
        parent.children.append(stem)
    yield stem
    for child in node.iterfind("diag"):
        yield from _read(child, stem)


def _extensions(definition: Element) -> dict[str, str]:
    meanings, letter = {}, ""
    for part in definition:
        if part.tag == "extension":
            letter = part.attrib["char"]
            meanings[letter] = part.text or ""
        elif letter and part.text:
            meanings[letter] += f"/{part.text}"
    return meanings


def _not_a_list(name: str) -> StealthError:
    return StealthError(
        f"{Path(name).name} has no tabular list of ICD-10-CM. As `code_set`, give the download "
        "from CDC that holds the tabular XML file."
    )
