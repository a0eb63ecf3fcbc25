import csv
import io
import json

import pytest

from pages.common.state import BATCH, NOTE, SAMPLES
from pages.common.tour import STEPS
from stealth_model.coding.corpora import Icd10
from stealth_model.crypto import SCHEMES, Envelope, Key, encrypt, parse_key
from stealth_model.crypto.plaintext import decrypt
from stealth_model.encoder.spaces import legibility
from stealth_model.retrieval import builtin

OFF_TOPIC = SAMPLES["Off topic"]


def test_the_built_in_corpus_is_indexed_for_the_other_models_only_on_demand(
    visit, small_corpus, tmp_path, monkeypatch
):
    rows = [row for row in small_corpus if row.id in ("C50", "E11", "I10", "R07")]
    monkeypatch.setattr(Icd10, "records", lambda _: iter(rows))
    monkeypatch.setattr(builtin, "cache_dir", lambda: tmp_path)
    monkeypatch.setenv("STEALTH_APP_INDEX", "icd10-categories")
    visitor = visit("home").click("Send a note")
    assert {"E11", "R07"} <= {row[1] for row in visitor.table("findings")}
    assert "no confidence" in visitor.app.caption[0].value
    assert len([*tmp_path.glob("indexes/*/index.json")]) == 1
    visitor.open("reconstruct").set(text="Type 2 diabetes mellitus", icd_model="full")
    assert visitor.answer == ("Match", "Type 2 diabetes mellitus")
    assert len([*tmp_path.glob("indexes/*/index.json")]) == 2


def test_the_downloads_hold_what_was_asked_for(visit):
    visitor = (
        visit("encrypt").set(one_a_line=True).set(text="one\n\ntwo", scheme="chacha20", variants=3)
    )
    assert len(visitor.app.selectbox(key="scheme").options) == len(SCHEMES) == 17
    assert visitor.texts("notice warn") == [SCHEMES["chacha20"].caution]
    key = parse_key(visitor.download("Key"))
    envelopes = [*map(Envelope.from_json, visitor.download("Envelopes").splitlines())]
    assert [decrypt(envelope, key) for envelope in envelopes] == ["one", "two"]
    assert {(e.scheme, len(e.variants), e.padded) for e in envelopes} == {("chacha20", 3, True)}
    assert visitor.set(bytes_as="Hex").app.code[0].value == envelopes[0].variants[0].ciphertext.hex(
        " "
    )


def test_a_pasted_note_is_one_message_whichever_sample_came_before(visit):
    def sealed():
        key, lines = parse_key(visitor.download("Key")), visitor.download("Envelopes").splitlines()
        return [decrypt(Envelope.from_json(line), key) for line in lines]

    visitor, note = visit("encrypt"), "Negative for:\n\n- fever\n"
    assert sealed() == [NOTE]
    for sample in visitor.app.get_by_key("sample").options:
        visitor.set(sample=sample)
    assert len(visitor.set(one_a_line=True).app.selectbox[0].options) == len(BATCH.splitlines())
    visitor.set(one_a_line=False).set(text=note)
    assert sealed() == [note]
    visitor.set(one_a_line=True)
    assert sealed() == ["Negative for:", "- fever"]


def test_only_ecb_repeats_its_blocks(visit):
    visitor = visit("encrypt").set(text=SAMPLES["Repetitive"], scheme="aes-ecb", pad=False)
    weak = visitor.figures
    strong = visitor.set(scheme="aes-cbc").figures
    assert (weak["Repeated blocks"], strong["Repeated blocks"]) == ("20 of 21", "0 of 21")
    assert float(weak["Entropy"]) < float(strong["Entropy"]) - 1


def test_a_sentence_is_found_only_while_it_is_in_the_corpus(visit):
    visitor = visit("reconstruct").set(text=OFF_TOPIC)
    assert visitor.answer == ("No match", "No answer")
    assert visitor.click("Put this sentence in the corpus").answer == ("Match", OFF_TOPIC)
    assert visitor.click("Take this sentence out of the corpus").answer[0] == "No match"


def test_a_sentence_stays_in_the_corpus_that_it_was_added_to(visit):
    visitor = visit("reconstruct").set(text=OFF_TOPIC).click("Put this sentence in the corpus")
    visitor.set(corpus_source="Upload").upload("corpus", "fruit.txt", b"green pear\nred apple")
    assert b"budget" not in visitor.download("JSON Lines")
    assert visitor.click("Put this sentence in the corpus").answer[0] == "Match"
    assert visitor.click("Remove").upload("corpus", "cars.txt", b"old car").answer[0] == "No match"
    assert visitor.set(corpus_source="Built in").answer == ("Match", OFF_TOPIC)


def test_a_corpus_can_have_the_multilingual_reference(visit, tiny_reference, monkeypatch):
    monkeypatch.setattr(legibility, "MULTILINGUAL_REFERENCE", str(tiny_reference))
    visitor = visit("reconstruct", corpus_source="Upload", reference="Multilingual", model="fast")
    visitor.upload("corpus", "c.txt", b"left lung\nfever").set(text="left lung", compare=True)
    assert visitor.answer == ("Match", "left lung")
    assert [row[:2] for row in visitor.rows[-2:]] == [
        ["full", "Match"],
        ["decrypt-then-embed", "Match"],
    ]
    _, encoder = visitor.app.session_state["upload_corpus"].memory["encoder"]
    assert encoder.space.reference_name == str(tiny_reference)


def test_a_new_key_waits_for_a_yes(visit):
    visitor = visit("encrypt")
    key = visitor.download("Key")
    assert visitor.click("New key").click("Cancel").download("Key") == key
    assert visitor.confirm("New key").download("Key") != key


def test_a_sample_or_the_tour_never_loses_what_was_typed(visit):
    visitor = visit("encrypt").set(text="my own", scheme="aes-siv").set(sample="Off topic")
    assert visitor.app.text_area(key="text").value == OFF_TOPIC
    visitor.set(text=f"{OFF_TOPIC}, please").set(sample="A note")
    assert visitor.set(sample="Your text 2").app.text_area(key="text").value.endswith(", please")
    assert visitor.set(sample="Your text").app.text_area(key="text").value == "my own"
    visitor.open("home").click("Take the ten-minute tour").set(text="typed on the tour")
    visitor.click("Next").click("Back").click("End the tour")
    assert visitor.app.text_area(key="text").value == "my own"
    assert visitor.app.selectbox(key="scheme").value == "aes-siv"
    assert visitor.set(sample="Your text 3").figures["Ciphertext"] == "64 bytes"


def test_the_byte_map_shows_late_repeats_each_in_its_own_colour(visit):
    unique = "".join(f"{number:016}" for number in range(40))
    repeats = "".join(letter * 16 for letter in "abcdefg") * 2
    visitor = visit("encrypt").set(text=unique + repeats, scheme="aes-ecb", pad=False)
    [chart] = visitor.app.get("vega_lite_chart")
    scale = json.loads(chart.proto.spec)["layer"][0]["encoding"]["color"]["scale"]
    assert len(scale["domain"]) == len(set(scale["range"])) == 8
    assert "no block repeats" not in chart.proto.alt


def test_a_wrong_key_is_refused(visit):
    visitor = visit("reconstruct").set(text="Asthma", wrong_key=True)
    grade, cause = visitor.answer
    assert (grade, visitor.rows) == ("Refused", [])
    assert "key" in cause
    assert visitor.set(wrong_key=False).answer == ("Match", "Asthma")


def test_uploaded_envelopes_key_and_corpus_give_a_safe_batch(visit):
    key, formula = Key.generate(), "=cmd|' /C calc'!A0"
    lines = [encrypt(t, key, id=i).to_json() for i, t in (("@a", formula), ("b", "red apple"))]
    visitor = visit("reconstruct").set(envelope_source="Upload", corpus_source="Upload")
    visitor.upload("envelopes", "e.jsonl", "\n".join([*lines, "{cut"]).encode())
    assert "No key yet" in visitor.html and "Wrong key" not in visitor.html
    visitor.upload("key", "k", key.to_json().encode())
    visitor.upload("corpus", "c.csv", f"name,title\n{formula},car\nred apple,+boat\n".encode())
    assert "Which column" in visitor.texts("notice bad")[0]
    visitor.set(column_corpus="name")
    assert visitor.figures == {
        "Match": "2",
        "Related": "0",
        "For review": "0",
        "No match": "0",
        "Refused": "1",
    }
    assert visitor.texts("notice bad")[0].startswith("Message 3 was refused. ")
    saved = visitor.download("Results as CSV").decode("utf-8-sig")
    rows = list(csv.DictReader(io.StringIO(saved)))
    assert (rows[0]["id"], rows[0]["text"]) == ("'@a", f"'{formula}")
    assert rows[1]["entry_title"] == "'+boat"
    assert json.loads(visitor.download("JSON Lines").splitlines()[0])["text"] == formula


def test_the_models_stand_beside_decrypt_then_embed(visit):
    visitor = visit("reconstruct").set(text="Type 2 diabetes mellitus", compare=True)
    rows = {row[0]: [*row[1:4], row[5]] for row in visitor.rows[-5:]}
    assert [*rows] == ["full", "fast", "byte", "paper", "decrypt-then-embed"]
    for *answer, cosine in rows["full"], rows["decrypt-then-embed"]:
        assert answer == ["Match", "Type 2 diabetes mellitus", "E11"]
        assert float(cosine) >= 0.999  # what int8 leaves of 1
    assert rows["paper"][0] != "Match"


def test_text_key_and_corpus_survive_a_change_of_page_until_a_reset(visit):
    visitor = visit("encrypt").set(text="green pear", scheme="aes-siv")
    key = visitor.app.session_state["master_key"]
    visitor.open("reconstruct").set(corpus_source="Upload")
    visitor.upload("corpus", "fruit.txt", b"green pear\nred apple")
    assert visitor.open("home").open("reconstruct").answer == ("Match", "green pear")
    assert visitor.open("encrypt").app.selectbox(key="scheme").value == "aes-siv"
    assert visitor.app.session_state["master_key"] == key

    visitor.confirm("Reset everything")
    assert visitor.app.session_state["master_key"] != key
    assert visitor.app.text_area(key="text").value == SAMPLES["A note"]
    assert "pear" not in repr(visitor.app.session_state.to_dict())
    assert "fruit.txt" not in visitor.open("reconstruct").set(corpus_source="Upload").html


@pytest.mark.parametrize("earlier", [{}, {"corpus_source": "Upload", "model": "paper"}])
def test_the_tour_fills_in_each_step(visit, earlier):
    visitor = visit("home", **earlier).click("Take the ten-minute tour")
    assert visitor.figures["Repeated blocks"] == "20 of 21"
    assert visitor.click("Next").app.text_area(key="text").value == SAMPLES["A note"]
    assert [visitor.click("Next").answer[0] for _ in range(2)] == ["No match", "Refused"]
    if earlier:
        return
    for step in STEPS[4:]:
        assert visitor.click("Next").app.title[0].value == step.page.title()
    visitor.click("Back").set(aligned_model="paper").click("Next").click("Back")
    assert visitor.figures["Mean cosine"] == "1.000"
    assert "Next" not in [button.label for button in visitor.click("End the tour").app.button]
