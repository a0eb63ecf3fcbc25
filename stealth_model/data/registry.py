"""The paper's data sets by name, with the columns that hold their text."""

from dataclasses import dataclass


@dataclass(frozen=True)
class DataSet:
    """`columns` are joined into one text. With no `hub_id`, the user supplies the file."""

    domain: str
    columns: tuple[str, ...]
    hub_id: str | None = None
    config: str | None = None
    split: str = "test"
    needs: str = ""
    """Why the user must supply the file."""


def _hub(domain: str, address: str, split: str, *columns: str) -> DataSet:
    owner, name, *config = address.split("/")
    return DataSet(domain, columns, f"{owner}/{name}", config[0] if config else None, split)


def _glue(task: str, *columns: str, split: str = "validation") -> DataSet:
    return _hub("general", f"nyu-mll/glue/{task}", split, *columns)


def _super_glue(task: str, *columns: str) -> DataSet:
    return _hub("general", f"aps/super_glue/{task}", "validation", *columns)


def _lex_glue(task: str, column: str = "text") -> DataSet:
    return _hub("legal", f"coastalcph/lex_glue/{task}", "test", column)


def _agreement(column: str) -> DataSet:
    return DataSet("medical", (column,), needs="is under a data agreement")


def _own_copy(domain: str, *columns: str) -> DataSet:
    return DataSet(domain, columns, needs="has no known hub copy that loads without a script")


DATA_SETS: dict[str, DataSet] = {
    "cola": _glue("cola", "sentence"),
    "qnli": _glue("qnli", "question", "sentence"),
    "rte": _glue("rte", "sentence1", "sentence2"),
    "sst2": _glue("sst2", "sentence"),
    "stsb": _glue("stsb", "sentence1", "sentence2"),
    "mnli": _glue("mnli", "premise", "hypothesis", split="validation_matched"),
    "boolq": _super_glue("boolq", "question", "passage"),
    "cb": _super_glue("cb", "premise", "hypothesis"),
    "copa": _super_glue("copa", "premise", "choice1", "choice2"),
    "multirc": _super_glue("multirc", "paragraph", "question", "answer"),
    "record": _super_glue("record", "passage", "query"),
    "wic": _super_glue("wic", "sentence1", "sentence2"),
    "wsc": _super_glue("wsc", "text"),
    "amazon-reviews": _hub("ecommerce", "fancyzhx/amazon_polarity", "test", "title", "content"),
    "amazon-multilingual": _own_copy("ecommerce", "review_body"),
    "amazon-c4": _hub("ecommerce", "McAuley-Lab/Amazon-C4", "test", "query"),
    "medmcqa": _hub("medical", "openlifescienceai/medmcqa", "validation", "question"),
    "pubmedqa": _hub("medical", "qiaojin/PubMedQA/pqa_labeled", "train", "question", "long_answer"),
    "mimic-iii": _agreement("TEXT"),
    "i2b2": _agreement("text"),
    "emrqa": _agreement("question"),
    "bioasq": _agreement("body"),
    "humaneval": _hub("technical", "openai/openai_humaneval", "test", "prompt"),
    "mmlu": _hub("technical", "cais/mmlu/all", "test", "question"),
    "20-newsgroups": _hub("content", "SetFit/20_newsgroups", "test", "text"),
    "imdb": _hub("content", "stanfordnlp/imdb", "test", "text"),
    "hate-speech": _hub("content", "tdavidson/hate_speech_offensive", "train", "tweet"),
    "reddit": _own_copy("content", "content"),
    "squad": _hub("reading", "rajpurkar/squad", "validation", "question", "context"),
    "squad-v2": _hub("reading", "rajpurkar/squad_v2", "validation", "question", "context"),
    "wikitext-103": _hub("reading", "Salesforce/wikitext/wikitext-103-raw-v1", "test", "text"),
    "wikitext-2": _hub("reading", "Salesforce/wikitext/wikitext-2-raw-v1", "test", "text"),
    "enron": _hub("corporate", "Yale-LILY/aeslc", "test", "email_body"),
    "financial-phrasebank": _own_copy("finance", "sentence"),
    "fiqa": _hub("finance", "mteb/fiqa/corpus", "corpus", "text"),
    "cuad": _own_copy("finance", "text"),
    "convfinqa": _own_copy("finance", "question"),
    "fpb-sentiment": _own_copy("finance", "sentence"),
    "lexglue": _lex_glue("unfair_tos"),
    "ledgar": _lex_glue("ledgar"),
    "casehold": _lex_glue("case_hold", "context"),
    "eurlex": _lex_glue("eurlex"),
    "scotus": _lex_glue("scotus"),
    "contractnli": _own_copy("legal", "premise", "hypothesis"),
}
