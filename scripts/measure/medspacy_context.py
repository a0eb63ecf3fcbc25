"""Add medspaCy's verdicts to marked text: python scripts/measure/medspacy_context.py IN OUT

It is the rule-based baseline of `stealth evaluate findings`, which reads it as `baseline`. ConText
has its default rules, and is told where each condition stands. medspaCy needs an older NumPy than
STEALTH does, so run this in an environment of its own.
"""

import json
import re
import sys
from pathlib import Path
from typing import Any

import medspacy
from loguru import logger


def verdicts(nlp: Any, text: str, places: list[tuple[int, int]], question: str) -> list[bool]:
    with nlp.select_pipes(disable="medspacy_context"):
        document = nlp(text)
    spans = [document.char_span(*place, "CONDITION", alignment_mode="expand") for place in places]
    document.spans["medspacy_spans"] = spans
    nlp.get_pipe("medspacy_context")(document)
    return [getattr(span._, question) for span in spans]


def main(source: Path, out: Path) -> None:
    logger.disable("PyRuSH")  # it logs every sentence
    nlp = medspacy.load(medspacy_enable=["medspacy_tokenizer", "medspacy_pyrush"])
    nlp.add_pipe("medspacy_context", config={"input_span_type": "group"})
    rows = list(map(json.loads, source.read_text().splitlines()))
    for row in rows:
        if "spans" in row:
            places = [(span["start"], span["end"]) for span in row["spans"]]
            found = verdicts(nlp, row["text"], places, "is_negated")
            row["spans"] = [s | {"baseline": v} for s, v in zip(row["spans"], found, strict=True)]
            continue
        text, condition = (" ".join(row[name].split()) for name in ("text", "condition"))
        patterns = (rf"(?<!\w){re.escape(condition)}(?!\w)", re.escape(condition))
        place = next(filter(None, (re.search(p, text, re.IGNORECASE) for p in patterns)), None)
        question = "is_historical" if "time" in row else "is_negated"
        row["baseline"] = any(verdicts(nlp, text, [place.span()] if place else [], question))
    out.write_text("".join(f"{json.dumps(row)}\n" for row in rows))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
