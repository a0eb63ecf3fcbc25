"""A user's own FAQ or labelled messages: the level, the confidence, and what an answer shows."""

import csv
import json
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from stealth_model.crypto import Key, encrypt
from stealth_model.data import Record, load_records
from stealth_model.data.labels import filled
from stealth_model.encoder.spaces import off_topic
from stealth_model.encoder.spaces.calibration import Calibration
from stealth_model.errors import StealthError, UsageError
from stealth_model.pipeline import Reconstructor, write_results
from stealth_model.retrieval import Index

KEY = Key.generate()
FAQ = {
    "How do I close my account?": "I want to leave the bank",
    "What should I do if my card is lost or stolen?": "someone took my wallet",
    "What is the daily withdrawal limit?": "how much cash can I take out",
    "What are the fees for international transfers?": "cost of sending money to Spain",
    "How do I reset my online banking password?": "forgot login",
}
INTENTS = {
    "close": "close my account|please shut my account|delete the account|terminate my account",
    "lost": "I lost my card|my card is missing|my card was stolen|can't find my card",
    "pin": "change my pin|I need a new pin|how do I set another pin|I forgot my pin number",
}
MESSAGES = [
    Record(f"patient-{label}{n}", text, {"label": label, "email": "someone@example.org"})
    for label, texts in INTENTS.items()
    for n, text in enumerate(texts.split("|"))
]
OFF_TOPIC = ["thanks, bye", "how tall is Everest", "my cat is cute"]


def ask(index, encoder, *texts, **settings):
    reconstructor = Reconstructor(index, encoder, **settings)
    return list(reconstructor.reconstruct([encrypt(text, KEY) for text in texts], KEY))


def write(path, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return path


@pytest.fixture(scope="module")
def faq(full_encoder):
    return Index.build(list(FAQ), space=full_encoder.space)


@pytest.fixture(scope="module")
def intents(full_encoder):
    return Index.build(MESSAGES, space=full_encoder.space)


def test_a_small_faq_answers_paraphrases_and_not_small_talk(faq, full_encoder):
    results = ask(faq, full_encoder, *FAQ.values(), *OFF_TOPIC)
    assert [result.text for result in results] == [*FAQ, None, None, None]
    assert sum(result.score < 0.6 for result in results[: len(FAQ)]) >= 3


@pytest.mark.parametrize("rows", [1, 2])
def test_so_does_a_tiny_one(rows, full_encoder):
    index = Index.build(list(FAQ)[1 : 1 + rows], space=full_encoder.space)
    results = ask(index, full_encoder, "someone took my wallet", *OFF_TOPIC)
    assert [result.status for result in results] == ["related", *["no_match"] * 3]


def test_a_goodbye_closes_no_account(full_encoder):
    index = Index.build(["Close my account", "Where is my card?"], space=full_encoder.space)
    results = ask(index, full_encoder, "I want to leave the bank", "thanks, bye", "ok bye")
    assert [result.text for result in results] == ["Close my account", None, None]


def test_a_corpus_may_be_about_what_is_off_topic_elsewhere(full_encoder):
    rows = ["Hello", "Thank you", "How do I cook rice?", "Will it snow this week?"]
    index = Index.build(rows, space=full_encoder.space)
    results = ask(index, full_encoder, "good morning", "many thanks")
    assert [result.text for result in results] == rows[:2] and index.settings.related < 0.5
    everything = Index.build(off_topic.TEXTS[::3], space=full_encoder.space)
    assert index.settings.related < everything.settings.related <= 0.6


def test_an_option_moves_the_level_both_ways(intents, full_encoder):
    texts = "someone took my wallet", "thanks, bye"
    for level, answered in {0.99: [False] * 2, None: [True, False]}.items():
        results = ask(intents, full_encoder, *texts, related_threshold=level)
        assert [result.entry is not None for result in results] == answered
    results = ask(intents, full_encoder, *texts, related_threshold=0)
    assert "no_match" not in [result.status for result in results]
    with pytest.raises(UsageError, match="`related_threshold` is 60"):
        Reconstructor(intents, full_encoder, related_threshold=60)


def test_the_level_follows_updates_in_memory_and_on_disk(faq, tmp_path):
    more = [Record(row.id, row.text) for row in MESSAGES]
    grown, stored = faq.copy(), faq.copy()
    grown.add(more)
    stored.save(tmp_path, adding=more)
    assert grown.settings.related > faq.settings.related + 0.02
    assert Index.load(tmp_path).settings.related == pytest.approx(grown.settings.related, abs=1e-3)
    stored.remove([row.id for row in more])
    assert stored.settings.related == pytest.approx(faq.settings.related, abs=1e-3)


def test_labelled_rows_give_a_confidence_and_the_status_follows_it(intents, full_encoder):
    texts = "I want to end my account", "my card and my pin", *OFF_TOPIC
    clear, between, *off = ask(intents, full_encoder, *texts)
    assert clear.text == "close" and between.confidence < 0.9 < clear.confidence
    assert {(result.status, result.confidence) for result in off} == {("no_match", 0.01)}


def test_a_rows_own_text_is_a_match_unless_two_labels_have_it(full_encoder):
    more = {"close": "type 1 diabetes mellitus", "pin": "type 2 diabetes mellitus"}
    rows = [Record(text, text, {"label": label}) for label, text in more.items()]
    index = Index.build([*MESSAGES, *rows, Record("twin", "change my pin", {"label": "lost"})])
    index.settings = replace(index.settings, estimate=Calibration("label", None, (0, 0, -1)))
    own, shared = ask(index, full_encoder, more["pin"], "change my pin")
    assert (own.status, own.text, own.confidence, shared.status) == ("match", "pin", 0.99, "review")


def test_no_calibration_is_sure_of_a_no_match(faq, full_encoder):
    index = faq.copy()
    index.settings = replace(index.settings, calibration=Calibration("x", None, (0, 0, 9)))
    results = ask(index, full_encoder, "forgot login", "my cat is cute")
    assert [(r.status, r.confidence) for r in results] == [("related", 0.99), ("no_match", 0.01)]


@pytest.mark.parametrize("rows", [MESSAGES[::4], MESSAGES[:4]], ids=["one each", "one label"])
def test_rows_that_cannot_be_checked_against_each_other_give_none(rows, full_encoder):
    assert Reconstructor(Index.build(rows), full_encoder).calibration is None


def test_an_estimate_moves_from_the_usual_curve_towards_its_answers():
    scores = np.tile([[0.7, 0.6]], (200, 1))
    usual, few, many = (
        Calibration.estimate("x", None, scores[:count], np.zeros(count, bool), 0)(scores[:1])
        for count in (0, 5, 200)
    )
    assert many < 0.3 < 0.7 < few < usual


def test_a_calibration_outlives_a_small_update_and_not_a_large_one(intents, tmp_path):
    index, own = intents.copy(), Calibration("label", None, (1.0, 2.0, 3.0))
    index.settings = replace(index.settings, calibration=own)
    for count, text in enumerate(["close it", "shut it down", "no more account", "end it"], 1):
        index.save(tmp_path, adding=[Record(text, text, {"label": "close"})])
        assert index.settings.calibration == (own if count < 4 else None)
    assert index.settings.estimate not in (None, intents.settings.estimate)


def test_calibrating_lowers_the_level_to_what_right_answers_score(intents, full_encoder, tmp_path):
    far = ["my purse is gone", "done with you, cancel everything", "the four digits"] * 4
    rows = [*zip(far, ["lost", "close", "pin"] * 4, strict=True), *[("close my account", "x")] * 10]
    reconstructor = Reconstructor(intents, full_encoder)
    reconstructor.calibrate(write(tmp_path / "real.csv", [("text", "label"), *rows]))
    assert 0.25 < reconstructor.related_threshold < intents.settings.related


@pytest.mark.parametrize("lookup", ["scan", "table"])
def test_no_file_or_answer_holds_a_labelled_message(tiny_encoder, tmp_path, lookup):
    rows = [*MESSAGES, Record("twin", MESSAGES[0].text, {"label": "pin"})]
    index = Index.build(rows, space=tiny_encoder.space, out=tmp_path / "index")
    reconstructor = Reconstructor(index, tiny_encoder, lookup=lookup)
    for name in ("out.csv", "out.jsonl"):
        envelopes = [encrypt(rows[0].text, KEY)]
        write_results(reconstructor, envelopes, KEY, tmp_path / name)
    result = json.loads((tmp_path / "out.jsonl").read_text())
    assert {row["text"] for row in result["candidates"]} == set(INTENTS)
    written = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    for secret in ("patient", "example.org", *(row.text for row in rows)):
        assert secret.encode() not in written


def test_labelled_messages_can_still_be_added_replaced_and_removed(tiny_space, tmp_path):
    first = [
        ("text", "Intent"),
        ("acute fever", "a"),
        ("lung pain", "b"),
        ("asthma", ""),
        ("肺", "b"),
    ]
    index = Index.build(write(tmp_path / "a.csv", first), space=tiny_space, out=tmp_path / "index")
    assert ([row.text for row in index], index.skipped) == (["a", "b"], 2)
    more = write(tmp_path / "b.csv", [("text", "intent"), ("lung pain", "b"), ("liver", "c")])
    index.save(tmp_path / "index", adding=more)
    index.add([Record("1", "acute fever", {"Intent": "d"})], replace=True, id_column="id")
    assert [row.text for row in index] == ["b", "c", "d"]
    with pytest.raises(StealthError, match="no label column 'Intent'"):
        index.add(["kidney"])
    assert (index.remove("liver", column="text"), index.remove(next(iter(index)).id)) == (1, 1)
    assert index.find("1") == {"1": [3]}


@pytest.mark.parametrize(
    ("columns", "options", "text"),
    [
        ("label", {}, "x"),
        ("Intent", {"group_by": "Intent"}, "x"),
        ("topic", {"label_column": "Topic"}, "x"),
        ("label answer", {"label_column": "label"}, "x"),
        ("label", {"show_texts": True}, "fever"),
        ("topic", {"label_column": "topic", "show_texts": True}, "fever"),
        ("answer", {}, "fever"),
        ("answer", {"group_by": "answer"}, "fever"),
        ("topic answer", {"group_by": "topic"}, "fever"),
        ("code", {"group_by": "code"}, "fever"),
        ("topic", {"group_by": "topic"}, None),
        ("label answer", {}, None),
        ("label code", {"group_by": "code"}, None),
    ],
)
def test_labelled_messages_are_told_from_a_public_corpus(tiny_space, columns, options, text):
    rows = [Record("1", "fever", dict.fromkeys(columns.split(), "x"))]
    if text is None:
        with pytest.raises(UsageError, match=r"`label_column`.*`show_texts=True`"):
            Index.build(rows, space=tiny_space, **options)
    else:
        assert Index.build(rows, space=tiny_space, **options)[0].text == text


NOTE = "Seen for a fever. No pain."


@pytest.mark.parametrize(
    ("header", "text", "cells", "group_by", "doubtful"),
    [
        ("text,Category", "fever", "a a b b", None, "Category"),
        ("text,intentName", "fever", "a a b b", None, "intentName"),
        ("description,issue_type", "fever", "a a b b", None, "issue_type"),
        ("text,category", "fever", "a b c d", None, None),
        ("text,url", "fever", "a a b b", None, None),
        ("question,topic,Answer text", "fever", "a,x a,y b,z b,w", None, None),
        ("message,reply,Customer ID", "fever", "a,1 b,2 c,3 d,4", None, "reply"),
        ("text,tag,country_code", "fever", "a,x a,x b,x b,x", None, "tag"),
        ("description,code,category", NOTE, "a,x a,x b,x b,x", "code", None),
        ("text,ICD-10,category", "fever", "a,x b,x c,x d,x", None, None),
        ("text,code", "fever", "a a b b", "code", None),
        ("message,code", "fever", "a b c d", None, None),
        ("message,code", "fever", "a a b b", None, "code"),
        ("Note,code", "fever", "a b c d", "code", "code"),
        ("text,code", NOTE, "a b c d", "code", "code"),
        ("text,icd10", "fever " * 50 + "pain", "a b c d", None, "icd10"),
        ("diagnosis,code,MRN", "fever", "a,1 b,2 c,3 d,4", "code", "code"),
    ],
)
def test_what_may_be_private_is_refused(
    tiny_space, tmp_path, header, text, cells, group_by, doubtful
):
    rows = [header.split(","), *([text, *row.split(",")] for row in cells.split())]
    build = partial(Index.build, write(tmp_path / "a.csv", rows), space=tiny_space)
    if doubtful:
        with pytest.raises(UsageError, match=f"in '{doubtful}'.*`label_column`.*`show_texts"):
            build(group_by=group_by)
        assert build(label_column=doubtful)[0].text == "a"
    assert build(group_by=group_by, show_texts=bool(doubtful))[0].text == text


@pytest.mark.parametrize("header", [("text", "label"), ("text", "topic"), ("note", "code")])
def test_private_rows_are_not_added_to_a_public_index(tiny_space, tmp_path, header):
    out, more = tmp_path / "i", write(tmp_path / "a.csv", [header, ("fever", "a"), ("pain", "a")])
    index = Index.build([Record("1", "asthma", {"code": "J45"})], space=tiny_space, out=out)
    for add in partial(index.add, more), partial(index.save, out, adding=more):
        with pytest.raises(UsageError, match=r"`label_column`.*`show_texts=True`"):
            add()
    assert len(index) == len(Index.load(out)) == 1
    index.save(out, adding=more, show_texts=True)
    assert [row.text for row in index] == ["asthma", "fever", "pain"]


def test_columns_match_in_any_case(tiny_encoder, tmp_path):
    first = write(tmp_path / "a.csv", [("Question", "Answer"), ("fever", "a"), ("asthma", "b")])
    index = Index.build(first, group_by="answer", space=tiny_encoder.space)
    more = write(tmp_path / "b.csv", [("question", "answer"), ("fever", "a"), ("liver", "a")])
    index.save(tmp_path / "index", adding=more, group_by="ANSWER")
    assert [row.fields for row in index] == [{"Answer": x} for x in "aba"]
    assert index.remove("b", column="answer") == 1
    out, reconstructor = tmp_path / "out.jsonl", Reconstructor(index, tiny_encoder)
    write_results(reconstructor, [encrypt("liver", KEY)], KEY, out, codes_only="answer")
    assert json.loads(out.read_text())["Answer"] == "a"


def test_a_row_of_json_may_leave_out_its_label(tiny_space, tmp_path):
    (path := tmp_path / "a.jsonl").write_text('{"text": "pain"}\n{"text": "fever", "label": "a"}')
    index = Index.build(path, space=tiny_space)
    assert ([row.text for row in index], index.skipped) == (["a"], 1)
    assert [row.fields["label"] for row in filled(load_records(path))] == ["", "a"]


def test_a_label_may_be_in_a_script_that_the_model_cannot_read(tiny_encoder):
    index = Index.build([Record("1", "fever", {"label": "发烧"})], space=tiny_encoder.space)
    assert ask(index, tiny_encoder, "fever")[0].text == "发烧"
    with pytest.raises(UsageError, match="keeps only their labels"):
        Reconstructor(index, tiny_encoder, rerank="keywords")
