"""Measure each reference's levels, and record the figures in assets/results/references.json.

python -m scripts.measure.references OFF_TOPIC.jsonl   # its first 100 texts are not about a shop
"""

import argparse
from dataclasses import asdict
from itertools import islice
from typing import Any

from scripts.measure.recording import record
from stealth_model.crypto import Key, encrypt
from stealth_model.data import load_records
from stealth_model.encoder import DEFAULT_REFERENCE
from stealth_model.encoder.spaces.legibility import MULTILINGUAL_REFERENCE
from stealth_model.pipeline import Reconstructor, Result
from stealth_model.retrieval import Index

E5 = "intfloat/e5-small-v2"
REFERENCES: dict[str, dict[str, Any]] = {
    "default": {"reference": DEFAULT_REFERENCE},
    "e5": {"reference": E5, "query_prompt": "query: ", "document_prompt": "passage: "},
    "e5 without prompts": {"reference": E5},
    "multilingual": {"reference": MULTILINGUAL_REFERENCE},
}
GIBBERISH = "asdf qwer zxcv"
PARAPHRASES = {
    "How do I reset my password?": "I forgot my password and need a new one",
    "How can I get a refund?": "I would like my money back",
    "Where is my order?": "my order has not arrived, can I track it",
    "How do I cancel my subscription?": "I want to end my subscription",
    "Do you ship abroad?": "is international delivery available",
    "Which payment methods do you accept?": "what ways can I pay",
    "How do I change my delivery address?": "I moved and need to update the shipping address",
    "My item arrived damaged.": "the product was broken when I got it",
    "What are your opening hours?": "when are you open",
    "How do I delete my account?": "please close my account for good",
    "Can I get an invoice for my purchase?": "I need a receipt for what I bought",
    "My discount code does not work.": "the coupon is being rejected",
    "How long does delivery take?": "how many days until it ships to me",
    "Can I exchange an item for another size?": "it is too small, can I swap it for a bigger size",
    "How do I contact customer support?": "how can I reach your help desk",
    "I was charged twice.": "you billed me two times",
    "Is there a warranty on your products?": "do your items come with a guarantee",
    "How do I stop getting your newsletter?": "unsubscribe me from your emails",
    "Do you sell gift cards?": "can I buy a gift voucher",
    "When will this item be back in stock?": "it is sold out, when will you have more",
}


def measure(options: dict[str, Any], off_topic: list[str]) -> dict[str, Any]:
    rows, key = list(PARAPHRASES), Key.generate()
    reconstructor = Reconstructor(Index.build(rows, **options))

    def answers(texts: list[str]) -> list[Result]:
        return list(
            reconstructor.reconstruct([encrypt(text, key, pad=False) for text in texts], key)
        )

    def right(texts: list[str], status: str) -> int:
        pairs = zip(answers(texts), rows, strict=True)
        return sum(result.status == status and result.text == row for result, row in pairs)

    [gibberish], strays = answers([GIBBERISH]), answers(off_topic)
    return {
        "levels": asdict(reconstructor.index.space.levels),
        "index_level": reconstructor.related_threshold,
        "rows": len(rows),
        "own_text_is_a_match": right(rows, "match"),
        "paraphrase_is_related": right(list(PARAPHRASES.values()), "related"),
        "off_topic": len(off_topic),
        "off_topic_answered": sum(result.entry is not None for result in strays),
        "best_off_topic_score": max(result.score or 0 for result in strays),
        "gibberish": {"status": gibberish.status, "score": gibberish.score},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("off_topic")
    off_topic = [row.text for row in islice(load_records(parser.parse_args().off_topic), 100)]
    for name, options in REFERENCES.items():
        record("references", name, measure(options, off_topic))


if __name__ == "__main__":
    main()
