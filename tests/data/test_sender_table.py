"""A sender's table comes back as it went, with each answer beside its own note."""

# ruff: noqa: F811

import csv
import io
from pathlib import Path

import pytest

from stealth_model.errors import StealthError
from stealth_model.service import Client
from tests.data.test_versions import write_earlier
from tests.service.conftest import index_folder, reconstructor, server  # noqa: F401
from tests.service.serving import KEY, TEXTS, post, proxy


def returned(url, out="out.csv"):
    with Client(url, KEY.public) as client:
        client.send_table("in.csv", out)
    return Path(out).read_bytes().decode("utf-8-sig")


def rows_of(content, separator=","):
    return list(csv.reader(io.StringIO(content, newline=""), delimiter=separator))


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("separator", ",;\t|")
def test_the_separator_the_header_and_the_inside_of_each_cell_are_kept(server, separator):
    rows = [
        ["", "x", "x (4)", "x", "note"],
        ["0", "-1,5", "-12.5%", "HIV; -ve", "Problems:\n- Asthma\r\n=Gout"],
        ["1", "=1+1", "-ve", "@a, +b", "fever"],
    ]
    with Path("in.csv").open("w", newline="") as file:
        csv.writer(file, delimiter=separator).writerows(rows)
    rows[2][1:4] = ["'=1+1", "'-ve", "'@a, +b"]
    assert [row[:5] for row in rows_of(returned(server.url), separator)] == rows


def test_a_stated_separator_is_stated_again_and_a_tsv_file_has_tabs(server):
    Path("in.csv").write_text("sep=;\nid;note\n7;fever\n")
    assert returned(server.url).startswith("sep=;\r\nid;note;status;")
    Path("in.csv").write_text("id;note\n7;fever\n")
    assert returned(server.url, "out.tsv").startswith("id\tnote\tstatus\t")


@pytest.mark.parametrize("in_place", [True, False])
def test_saving_the_input_during_a_job_gives_nobody_another_s_note(server, in_place):
    def table(texts):
        lines = (f"{number},{text},{'x' * 2000}\n" for number, text in enumerate(texts))
        return f"id,note,more\n{''.join(lines)}".encode()

    def save_then_forward(body):
        if not saves:
            saves.append(Path("in.csv" if in_place else "new"))
            saves[0].write_bytes(table(texts[::-1]))
            saves[0].replace("in.csv")
        return post(server.url, body)

    texts, saves = TEXTS * 5, []
    write_earlier(Path("in.csv"), table(texts))
    with proxy(save_then_forward) as url:
        if in_place:
            with pytest.raises(StealthError, match=r"in\.csv changed while it was being read"):
                returned(url)
            assert not Path("out.csv").exists()
        else:
            assert [(row[1], row[4]) for row in rows_of(returned(url))[1:]] == [
                (text, text) for text in texts
            ]
