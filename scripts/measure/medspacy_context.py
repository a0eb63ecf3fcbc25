"""Add medspaCy's ConText verdict to marked sentences: python scripts/findings_context.py IN OUT

It is the rule-based baseline of `stealth evaluate findings`, which reads it from the column
`baseline`. ConText has its default rules, and is told where the condition stands.
medspaCy needs an older NumPy than STEALTH does, so run this in an environment of its own.
"""

import json
import re
import sys
from pathlib import Path

import medspacy
from loguru import logger


def main(source: Path, out: Path) -> None:
    logger.disable("PyRuSH")  # it logs every sentence
    nlp = medspacy.load(
        medspacy_enable=["medspacy_tokenizer", "medspacy_pyrush", "medspacy_context"]
    )
    context, lines, missing = nlp.get_pipe("medspacy_context"), [], 0
    for row in map(json.loads, source.read_text().splitlines()):
        text, condition = (" ".join(row[name].split()) for name in ("text", "condition"))
        with nlp.select_pipes(disable="medspacy_context"):
            sentence = nlp(text)
        patterns = (rf"(?<!\w){re.escape(condition)}(?!\w)", re.escape(condition))
        place = next(filter(None, (re.search(p, text, re.IGNORECASE) for p in patterns)), None)
        if place:
            sentence.ents = [
                sentence.char_span(*place.span(), "CONDITION", alignment_mode="expand")
            ]
        missing += place is None
        negated = any(span._.is_negated for span in context(sentence).ents)
        lines.append(json.dumps(row | {"baseline": negated}) + "\n")
    out.write_text("".join(lines))
    print(f"{missing} of {len(lines)} conditions are not in their text, and count as affirmed.")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
