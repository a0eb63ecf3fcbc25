"""The shipped head on `clinical`: the words of each mention, and what the note says of it."""

import pytest
import torch

from stealth_model.encoder import Encoder, preset_config, resolve_runtime
from stealth_model.findings.finder import Finder
from stealth_model.findings.tagger import Kind
from stealth_model.locations import assets_dir
from tests.findings.reading import MARKS, alone, chunk_of, quoted, read

NOTE = "Cough and fever for 3 days. No pneumonia. Likely acute bronchitis. Also has gout."
FINDINGS = {
    NOTE: "+Cough +fever -pneumonia %acute_bronchitis +gout",
    "no acute appendicitis": "-acute_appendicitis",
    "denies chest pain, nausea or vomiting": "-chest_pain -nausea -vomiting",
    "Pulmonary embolism was ruled out.": "-Pulmonary_embolism",
    "Fever: none": "-Fever",
    "no change in asthma": "+asthma",
    "mother had breast cancer": "^breast_cancer",
    "His mother says he has a rash.": "+rash",
    "has headache no fever father had diabetes": "+headache -fever ^diabetes",
    "No rash, but she does have joint pain.": "-rash +joint_pain",
    "htn, dm, copd, chf, ckd, gerd": "+htn +dm +copd +chf +ckd +gerd",
    "asthma\nhigh blood pressure\nkidney stones": "+asthma +high_blood_pressure +kidney_stones",
    "No cough\nCellulitis\nGlaucoma": "-cough +Cellulitis +Glaucoma",
    "Denies:\n- chills\n- diarrhea": "-chills -diarrhea",
    "Gout: No\nAsthma: Yes": "-Gout +Asthma",
    "She denies weakness, numbness or\nincontinence.": "-weakness -numbness -incontinence",
    "Cellulitis with fever and chills": "+Cellulitis +fever +chills",
    "Remote history of melanoma. DDx: pericarditis.": "@melanoma %pericarditis",
    "Pneumonia cannot be excluded.": "%Pneumonia",
    "lungs clear": "",
    "Abdomen soft and nontender. Normal sinus rhythm.": "",
    "Return if fever develops.": "",
    "Shingles vaccine given today.": "",
    "Ondansetron 4 mg as needed for nausea.": "",
    "Please move Thursday's budget meeting to noon": "",
}


def in_order(found):
    """The used slots, as their mentions stand in the note."""
    used = found.slots.assertions.nonzero()[:, 0]
    return used[found.slots.numbers[used].argsort()].tolist()


def check(finder, text):
    found = read(finder, text)
    words = quoted(text, found)
    wanted = [(MARKS[one[0]], one[1:].replace("_", " ")) for one in FINDINGS[text].split()]
    assert [(found.slots.assertions[at], words[at]) for at in in_order(found)] == wanted


@pytest.mark.parametrize("text", FINDINGS)
def test_a_note_s_findings(finder, text):
    check(finder, text)


def test_a_mention_gets_the_vector_of_its_words_alone(finder):
    vectors = alone(finder.encoder, "cough", "fever", "pneumonia", "acute bronchitis", "gout")
    found = read(finder, NOTE)
    assert torch.cosine_similarity(found.vectors[in_order(found)], vectors).min() > 0.9999


def test_a_denial_reaches_across_the_encoder_s_windows(finder):
    filler = "She was seen in the clinic today. " * 31
    found = read(finder, f"{filler}She denies any chest pain, nausea, fever or cough.", pad=True)
    assert (
        len(chunk_of(finder.encoder, [filler]).tokens.pieces.ids) + 6
        == finder.encoder.config.window
    )
    assert found.slots.assertions[:5].tolist() == [*[Kind.ABSENT] * 4, Kind.NOTHING]


def test_a_heading_governs_from_far_above(finder):
    filler = "Her relatives live far away and she sees them twice a year.\n" * 30
    found = read(finder, f"Family history:\n{filler}Diabetes\nGlaucoma\nAssessment:\nAsthma")
    assert found.slots.assertions[in_order(found)].tolist() == [
        Kind.FAMILY,
        Kind.FAMILY,
        Kind.PRESENT,
    ]


@pytest.mark.parametrize("dtype", ["bfloat16", "int8"])
def test_it_works_in_lower_precision(finder, dtype):
    space = finder.encoder.space
    encoder = Encoder(finder.encoder.config, space).use(resolve_runtime("cpu", dtype))
    check(Finder.of(encoder), NOTE)


def test_it_reads_no_other_network_of_its_space(finder):
    space = finder.encoder.space
    assert Finder.of(Encoder(preset_config("byte", space.reference), space)) is None


def test_it_is_small():
    folder = assets_dir() / "models" / "findings"
    assert sum(file.stat().st_size for file in folder.iterdir()) < 5_000_000
