"""Built-in corpora and data sets by name."""

from collections import Counter

import pyarrow
import pyarrow.parquet
import pytest

from stealth_model.data import DATA_SETS, Record, load_records
from stealth_model.data.builtin import builtin
from stealth_model.errors import StealthError, UsageError


@pytest.mark.parametrize(
    ("corpus", "codes"),
    [
        ("icd10", 12_014),
        ("icd10-short", 12_014),
        ("icd10-detailed", 46_881),
        ("icd10-billable", 74_689),  # 30 more have been withdrawn
        ("icd10-categories", 1918),
    ],
)
def test_icd10_has_each_code_once_and_no_headings(corpus, codes):
    records = list(load_records(corpus))
    assert builtin(corpus).release == "April 2026", "a new release has other counts"
    assert len({record.fields["code"] for record in records}) == codes
    assert len({record.id for record in records}) == len(records)
    assert not any("-" in record.id for record in records)
    assert (len(records) > codes) == (corpus in ("icd10", "icd10-short", "icd10-detailed"))


def test_an_alias_carries_its_codes_description():
    alias = next(record for record in load_records("icd10") if record.text == "Classical cholera")
    description = "Cholera due to Vibrio cholerae 01, biovar cholerae"
    assert alias == Record(
        "A00.0#1", alias.text, {"code": "A00.0", "description": description, "billable": "true"}
    )


def test_icd10_holds_every_deeper_term_under_a_code_of_up_to_four_characters():
    short = [(row.text, row.fields["code"]) for row in load_records("icd10")]
    long = [(row.text, row.fields["code"][:5]) for row in load_records("icd10-detailed")]
    assert sorted(short) == sorted(long)
    assert {
        ("high blood pressure", "I10"),
        ("Mild intermittent asthma, uncomplicated", "J45.2"),
    } <= {*short}


def test_icd10_short_has_the_rows_that_the_small_models_learnt_from():
    assert sum(1 for _ in load_records("icd10-short")) == 18_370


def test_only_a_code_with_nothing_under_it_is_billable():
    billable = {row.id: row.fields["billable"] for row in load_records("icd10")}
    codes = ("I10", "K35", "J45.2", "T07", "I42.0")  # the last has been withdrawn
    assert [billable[code] for code in codes] == ["true", *["false"] * 4]
    assert {row.fields["billable"] for row in load_records("icd10-billable")} == {"true"}


def test_the_detailed_corpus_has_long_codes_and_includes_notes():
    codes = {record.text: record.fields["code"] for record in load_records("icd10-detailed")}
    assert codes["snail fever"] == "B65"
    assert codes["Unilateral primary osteoarthritis, left knee"] == "M17.12"


def test_a_corpus_drops_empty_texts_but_keeps_its_ids(tmp_path):
    (tmp_path / "a.txt").write_text("fever\n\ncholera\n")
    assert list(load_records(tmp_path / "a.txt")) == [Record("1", "fever"), Record("3", "cholera")]


def test_the_papers_44_data_sets_span_nine_domains():
    domains = Counter(data_set.domain for data_set in DATA_SETS.values())
    assert (domains.total(), len(domains)) == (44, 9)


def test_a_data_set_under_an_agreement_loads_from_ones_own_file(tmp_path):
    with pytest.raises(StealthError, match=r"data agreement.* mimic-iii=FILE"):
        list(load_records("mimic-iii"))
    (tmp_path / "NOTEEVENTS.csv").write_text('ROW_ID,DESCRIPTION,TEXT\n1,Report,"two\nlines"\n')
    (record,) = load_records(f"mimic-iii={tmp_path / 'NOTEEVENTS.csv'}")
    assert record.text == "two\nlines"


@pytest.fixture
def local_hub(tmp_path, monkeypatch):
    """`datasets` takes a folder named like a hub id in place of the hub."""
    import datasets

    folder = tmp_path / "nyu-mll" / "glue"
    folder.mkdir(parents=True)
    for split in ("train", "validation"):
        columns = {"sentence1": [f"{split} one"], "sentence2": ["two"], "label": [1]}
        pyarrow.parquet.write_table(pyarrow.table(columns), folder / f"{split}.parquet")
    (folder / "README.md").write_text("---\nconfigs:\n- config_name: rte\n---\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")


def test_a_registered_name_joins_its_text_columns(local_hub):
    assert list(load_records("rte")) == [Record("1", "validation one two", {"label": "1"})]


def test_a_hub_address_chooses_config_and_split(local_hub):
    def first(address):
        return next(load_records(address, column="sentence1")).text

    assert first("hub:nyu-mll/glue/rte") == "train one"
    assert first("hub:nyu-mll/glue/rte:validation") == "validation one"
    with pytest.raises(StealthError, match="Choose from train, validation"):
        first("hub:nyu-mll/glue/rte:test")
    with pytest.raises(StealthError, match=r"Cannot load hub:nyu-mll/glue: .*cola"):
        first("hub:nyu-mll/glue/cola")
    with pytest.raises(UsageError, match="hub:owner/name"):
        first("hub:glue")
