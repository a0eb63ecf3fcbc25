from stealth_model.encoder.spaces.prompts import Prompts
from stealth_model.retrieval import Index


def test_index_counts_the_rows_that_it_cannot_read(stealth, tmp_path, tiny_reference):
    (tmp_path / "faq.txt").write_text("fever\n退款\nขอบคุณ\n", encoding="utf-8")
    done = stealth("index faq.txt --out faq --reference", tiny_reference)
    assert done.status == 0
    assert "warning: the model cannot read the script or symbols of 2 of 3 rows" in done.err
    assert "the reference sentence-transformers/paraphrase-multilingual" in done.err


def test_an_index_keeps_its_prompts(stealth, tmp_path, tiny_reference):
    (tmp_path / "faq.txt").write_text("fever\npain\n")
    prompts = ["--query-prompt", "query: ", "--document-prompt", "the passage: "]
    assert stealth("index faq.txt --out faq --reference", tiny_reference, *prompts).status == 0
    assert Index.load(tmp_path / "faq").space.prompts == Prompts("query: ", "the passage: ")
    assert "keeps its prompts" in stealth("index faq.txt --out faq --add", *prompts).error
