"""Every command that reads a table takes the same options, and says what it read."""

import json

import openpyxl
import pytest
import typer

from stealth_model.cli.main import app
from stealth_model.cli.reading import Tables
from stealth_model.data import column_names, load_records, read_records

FLAGS = {"--file-format", "--text-encoding", "--sheet", "--header-row", "--separator", "--quoting"}
COMMANDS = "encrypt import keygen index reconstruct train calibrate evaluate replicate attack send"


@pytest.fixture
def encrypt(stealth):
    assert stealth("keygen --out key").status == 0
    return lambda line: stealth(f"encrypt {line} --key key --out -")


@pytest.mark.parametrize("name", [*COMMANDS.split(), "vault add"])
def test_a_command_has_the_options(name):
    command = typer.main.get_command(app)
    for word in name.split():
        command = command.commands[word]
    assert {flag for parameter in command.params for flag in parameter.opts} >= FLAGS


def test_the_line_says_what_was_read_and_quotes_no_row(encrypt, tmp_path):
    content = "Secret ward\n\nID;Note\nsecret1;secret fièvre\n\nsecret2;secret\n"
    (tmp_path / "a.csv").write_bytes(content.encode("cp1252"))
    outcome = encrypt("a.csv")
    assert outcome.err.splitlines() == [
        "Read a.csv: csv, cp1252, separator ';', text in 'Note', ids in 'ID', 2 rows, "
        "3 lines skipped.",
        "Envelopes written: 2.",
    ]


def test_a_refusal_names_the_flag_that_settles_it(encrypt, tmp_path):
    book = openpyxl.Workbook()
    for sheet in (book.active, book.create_sheet("March")):
        sheet.append(["secret"])
    book.save(tmp_path / "a.xlsx")
    assert "--sheet" in encrypt("a.xlsx").error
    refused = encrypt("a.xlsx --sheet march")
    assert "--header-row 0" in refused.error
    assert "secret" not in refused.err
    assert encrypt("a.xlsx --sheet march --header-row 0").err.startswith(
        "Read a.xlsx: xlsx, sheet 'March', text in '1', ids by row number, 1 row, 0 lines skipped."
    )
    assert encrypt("a.xlsx --text-encoding nonsense").status == 2


def test_repeated_ids_are_counted_but_not_shown(encrypt, tmp_path):
    (tmp_path / "a.csv").write_text("id,text\nsecret,a\nb,b\nsecret,c\nsecret,d\n")
    outcome = encrypt("a.csv")
    assert (outcome.status, len(outcome.rows)) == (0, 4)
    assert "warning: Rows of a.csv that repeat an earlier id: 2. The first is row 3." in outcome.err
    assert "secret" not in outcome.err


def test_the_options_reach_a_keyring_and_ciphertext(stealth, tmp_path):
    (tmp_path / "ring").write_text(f"a,b\nkey_id,key\nk,{'ab' * 32}\n", "utf-32-be")
    options = "--header-row 2 --text-encoding utf-32-be --scheme aes-gcm"
    made = stealth(f"keygen --from ring --keyring --out keys {options}")
    assert "Read ring: csv, utf-32-be, separator ',', text in 'key', ids in 'key_id'" in made.err
    (tmp_path / "c.csv").write_text(f"m1,{'ab' * 40}\n")
    line = "import c.csv --scheme aes-gcm --out - --header-row 0 --column 2 --id-column 1"
    assert json.loads(stealth(f"{line} --clear-ids").out)["id"] == "m1"


def test_a_file_is_reported_once_even_if_read_twice_or_in_part(tmp_path, capsys):
    whole, part = tmp_path / "whole.txt", tmp_path / "part.txt"
    for path in (whole, part):
        path.write_text("a\nb\n")

    tables = Tables()
    for _ in range(2):
        list(read_records(tables.source(whole)))
    next(read_records(tables.source(part)))
    tables.report_unfinished()
    assert capsys.readouterr().err.splitlines() == [
        f"Read {whole}: text, ascii, ids by row number, 2 rows, 0 lines skipped.",
        f"Read the start of {part}: text, ascii, ids by row number, 1 row, 0 lines skipped.",
    ]


def test_the_options_go_with_their_source_and_with_no_other(tmp_path, capsys):
    path = tmp_path / "a.csv"
    path.write_text("text,code\nfever,R50\n")
    source = Tables(header_row=0).source
    assert column_names(source(path)) == ["1", "2"]
    assert [row.text for row in load_records(source(f"mimic-iii={path}"), column="2")] == [
        "code",
        "R50",
    ]
    assert capsys.readouterr().err.startswith("Read ")
    assert [row.text for row in read_records(path)] == ["fever"]
    assert not capsys.readouterr().err


@pytest.mark.parametrize(
    "line",
    [
        "index t.txt --out index --add",
        "index t.txt --out other",
        "calibrate t.txt --index index",
        "train --data t.txt --preset byte --out model",
        "evaluate alignment --data t.txt",
        "replicate --data t.txt",
        "vault add messages.enc --key key --vault v --vault-key key --subjects t.txt",
    ],
)
def test_the_options_reach_the_reader(stealth, project, line):
    (project / "t.txt").write_text("fever\n")
    assert "workbook" in stealth(f"{line} --file-format xlsx").error
