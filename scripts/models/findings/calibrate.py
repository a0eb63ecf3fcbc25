"""Fit the confidence of a whole code: python -m scripts.models.findings.calibrate $DATA/train OUT

Problems with known codes are composed into visit notes, and the pipeline codes those. Most are from
`problems.txt`, and the rest are ICD-9's names, which stand in for a clinic's rarer diagnoses.
"""

import json
import random
import sys
from pathlib import Path
from unittest import mock

import numpy as np
from sklearn.linear_model import LogisticRegression

from stealth_model import Key, Reconstructor, encrypt
from stealth_model._io import write_versioned
from stealth_model.coding.code_set import dotted
from stealth_model.findings.coder import CALIBRATION, Coder, Proposals
from stealth_model.findings.letters import letters_of

RARE_PROBLEMS, LONGEST_RARE = 150, 4
_NOTES = (
    "Seen today for follow-up.\nAssessment:\n1. {}.\nPlan: return in 2 weeks.",
    "Vitals are stable.\nImp: {}",
    "ASSESSMENT AND PLAN\n\n{}.\n- Continue the current treatment.",
)


def problems(train: Path, rng: random.Random) -> dict[str, str]:
    lines = Path(__file__).with_name("problems.txt").read_text().splitlines()
    pairs = (line.split(" = ") for line in lines if not line.startswith("#"))
    rows = map(json.loads, (train / "icd9_terms.jsonl").read_text().splitlines())
    rare = [
        (row["text"], row["label"])
        for row in rows
        if not row["approximate"] and "|" not in row["label"] and row["label"][0] not in "VWXYZ"
        if len(row["text"].split()) <= LONGEST_RARE and "ther " not in row["text"]
    ]
    common = {name: code for names, code in pairs for name in names.split("|")}
    return dict(rng.sample(rare, RARE_PROBLEMS)) | common


def main(train: Path, out: Path) -> None:
    rng, key = random.Random(0), Key.generate()
    reconstructor, features, right = Reconstructor("icd10", lookup="table"), [], []
    for name, code in problems(train, rng).items():
        envelope = encrypt(rng.choice(_NOTES).format(name), key, pad=False)
        with mock.patch.object(
            Coder, "confidence", autospec=True, side_effect=Coder.confidence
        ) as spy:
            [result] = reconstructor.reconstruct([envelope], key, findings=True)
        proposals: Proposals = spy.call_args.args[1]
        if result.findings:  # the first slot holds the first problem
            features.append(proposals.doubts[0].numpy())
            letters = bytes(letters_of(proposals.codes[0, 0]).numpy()).rstrip(b"\0").decode()
            right.append(dotted(letters) == code)
    curve = LogisticRegression(C=1, fit_intercept=False).fit(np.array(features), right)
    file, kind, version = CALIBRATION
    write_versioned(
        out / file, kind, version, {"weights": [round(w, 4) for w in curve.coef_[0].tolist()]}
    )
    sure = curve.predict_proba(np.array(features))[:, 1] >= 0.9
    print(f"{np.mean(right):.3f} of {len(right)} problems were coded rightly.")
    print(f"{sure.mean():.3f} have 0.9 or more, and {np.mean(right, where=sure):.3f} of those.")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
