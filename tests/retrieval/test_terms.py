"""A hospital's own terms, added to a built-in corpus."""

import pytest

from stealth_model.data import load_records
from stealth_model.errors import StealthError
from stealth_model.retrieval import Index, embedding
from stealth_model.retrieval.builtin import with_terms


@pytest.fixture(scope="module")
def icd10(tiny_space):
    rows = [row for row in load_records("icd10") if row.id.startswith(("I10", "J45", "R03"))]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(embedding, "load_records", lambda *_, **__: iter(rows))
        return Index.build("icd10", space=tiny_space)


def extended(index, folder, content):
    (folder / "terms.csv").write_text(content)
    return with_terms(index, folder / "terms.csv")


def first(index, text):
    return index.search(index.space.embed([text]), 1)[0][0].record


@pytest.mark.parametrize("code", ["J45.9", "j459", " J45.909 ", "J45909"])
def test_a_term_becomes_an_alias_of_the_code_that_the_corpus_has(icd10, tmp_path, code):
    own = extended(icd10, tmp_path, f"Term,Code\nwheezy chest,{code}\n")
    assert first(own, "wheezy chest").fields == {
        "code": "J45.9",
        "description": "Other and unspecified asthma",
        "billable": "false",
    }
    assert len(own) == len(icd10) + 1


def test_the_hospital_has_the_last_word_on_an_alias(icd10, tmp_path):
    own = extended(icd10, tmp_path, "text,code\nHigh Blood Pressure,R03.0\n")
    assert first(icd10, "high blood pressure").fields["code"] == "I10"
    assert first(own, "high blood pressure").fields["code"] == "R03.0"


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("text,code\nwheeze,J45\nsecret,401.9\n", "Term 2 of terms.csv has no code that icd10"),
        ("text,code\nsecret,\n", "Term 1"),
        ("text,code\nsecret,I10-I1A\n", "Term 1"),
        ("text,icd\nsecret,I10\n", "no column of codes"),
        ("text,code\n", "no terms"),
    ],
)
def test_a_bad_file_is_refused(icd10, tmp_path, content, words):
    with pytest.raises(StealthError, match=words) as error:
        extended(icd10, tmp_path, content)
    assert "secret" not in str(error.value)


def test_only_a_builtin_corpus_takes_terms(tiny_space, tmp_path):
    with pytest.raises(StealthError, match="Only a built-in corpus"):
        extended(Index.build(["fever"], space=tiny_space), tmp_path, "text,code\na,I10\n")
