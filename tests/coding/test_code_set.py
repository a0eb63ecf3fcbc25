"""Reading a release of ICD-10-CM as CDC ships it."""

import io
import zipfile
from datetime import date

import pytest

from stealth_model.coding.code_set import CodeSet, dotted, ranges_in, within
from stealth_model.data import Record
from stealth_model.data.builtin import builtin
from stealth_model.errors import StealthError
from stealth_model.retrieval import Index
from tests.coding.tabular import RELEASE, tabular

XML, NAME = tabular().encode(), "icd10cm-tabular-2031.xml"
DOWNLOAD = {
    f"Table and Index/{NAME}": XML,
    "Table and Index/icd10cm-index-2031.xml": b"<ICD10CM.index/>",
    "Table and Index/icd10cm-tabular.xsd": b"<schema/>",
    "Table and Index/icd10cm-tabular-2031.pdf": b"%PDF",
    f"__MACOSX/Table and Index/._{NAME}": b"\0\5",
}
BOMB = XML.replace(b"<ICD10CM", b'<!DOCTYPE a [<!ENTITY b "c">]><ICD10CM', 1)


def zipped(files):
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return content.getvalue()


def saved(folder, files):
    """The path that a user would give: the first file, or the folder that it is in."""
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return folder / next(iter(files), "absent.zip").split("/")[0]


FORMS = {
    "xml": {NAME: XML},
    "renamed": {"codes.xml": XML},
    "saved on Windows": {NAME: b"\xef\xbb\xbf" + XML.replace(b"\n", b"\r\n")},
    "zip": {"download.ZIP": zipped(DOWNLOAD)},
    "an older zip": {"download.zip": zipped({"Tabular.xml": XML})},
    "unpacked": {f"cdc/{name}": data for name, data in DOWNLOAD.items()},
    "a zip beside its files": {"cdc/a.zip": zipped(DOWNLOAD), f"cdc/{NAME}": XML},
}


@pytest.mark.parametrize("files", FORMS.values(), ids=FORMS)
def test_every_form_of_the_download_gives_the_same_codes(tmp_path, files):
    code_set = CodeSet.load(saved(tmp_path, files))
    assert (code_set.release, code_set.last_day) == (RELEASE, date(2031, 9, 30))
    assert " ".join(filter(code_set.is_billable, code_set)) == (
        "I50 J45.20 J45.21 J45.9 K76 N17 R50 "
        "S27.31XA S27.31XD S27.32XA S27.32XD S27.39XA S27.39XD Z82.5"
    )
    assert code_set.description("S27.31XA") == "Injury of left lung, initial encounter"
    assert code_set.stems["I50"].code_first == (("K70", "K77"),)
    assert code_set.stems["N17"].excludes1 == (("S27", "S27"),)


def test_april_s_update_is_told_by_its_name_and_has_an_index_of_its_own(tmp_path, tiny_list):
    april = saved(tmp_path, {"icd10cm-April-1-2031-XML.zip": zipped(DOWNLOAD)})
    revised = saved(tmp_path, {NAME: XML.replace(b"Fever", b"Pain")})
    assert CodeSet.load(april).release == "April 2031"
    assert len({builtin("icd10", one).edition for one in (april, revised, tiny_list, None)}) == 4


def test_a_release_s_rows_can_be_added_to_an_index(tiny_list, tiny_space):
    index = Index.build([Record("own", "lung", {"code": "J98"})], space=tiny_space)
    index.add(builtin("icd10-categories", tiny_list))
    assert [row.id for row in index][:3] == ["own", "I50", "J45"]


WHOLE = zipped({NAME: XML})
FAULTY = {
    "absent": ({}, "absent.zip"),
    "empty": ({NAME: b""}, "no tabular list"),
    "the list of codes": ({"icd10cm-codes-2031.txt": b"A000 Cholera\n"}, "no tabular list"),
    "another zip": ({"a.zip": zipped({"icd10cm-order-2031.txt": b""})}, "no tabular list"),
    "no codes": ({NAME: tabular(categories=[]).encode()}, "no tabular list"),
    "cut xml": ({NAME: XML[:-40]}, "damaged"),
    "entities": ({NAME: BOMB}, "damaged"),
    "cut zip": ({"a.zip": WHOLE[:-40]}, "damaged"),
    "garbled zip": ({"a.zip": WHOLE[:54] + b"\xff" * 9 + WHOLE[63:]}, "damaged"),
    "two years": ({f"cdc/{NAME}": XML, "cdc/a-tabular.xml": tabular(2030).encode()}, "several"),
}


@pytest.mark.parametrize(("files", "cause"), FAULTY.values(), ids=FAULTY)
def test_a_faulty_download_is_refused_with_its_cause(tmp_path, files, cause):
    with pytest.raises(StealthError, match=cause):
        list(CodeSet.load(saved(tmp_path, files)))


def test_a_withdrawn_code_is_never_billable():
    installed = CodeSet.load()
    for code in "I42.0", "D69.1", "M86.8X1", "S23.420A", "T52.8X1A", "Z68.1":
        assert code in installed and not installed.is_billable(code)
    assert all(map(installed.is_billable, ["I42.1", "M86.8X9", "S23.421A", "Z68.20"]))


def test_codes_and_ranges_are_read_in_the_list_s_own_notation():
    assert [dotted(code) for code in ("e119", "E11.9", "i10")] == ["E11.9", "E11.9", "I10"]
    ranges, codes = ranges_in("I20-I25, I50.-, N18.5-N18.6"), "I19 I20 I25.9 I26 I50.22 N18.4 N18.6"
    assert [one for one in codes.split() if within(one, ranges)] == [
        "I20",
        "I25.9",
        "I50.22",
        "N18.6",
    ]
