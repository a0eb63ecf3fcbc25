import json
import sys
from dataclasses import dataclass

import pytest

from stealth_model.cli.main import main

CORPUS = """id,text,code
k1,acute kidney failure,N17
k2,sudden kidney failure,N17
l1,chronic lung disease,J44
f1,fracture of left arm,S42
"""


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def rows(self):
        return [json.loads(line) for line in self.out.splitlines()]

    @property
    def error(self):
        """The one line that reports the failure."""
        [line] = [line for line in self.err.splitlines() if line.startswith("error: ")]
        assert self.err.endswith(f"{line}\n")
        return line


@pytest.fixture
def stealth(tmp_path, monkeypatch, capsys):
    """Run a command line in this process, in an empty folder. A traceback fails the test."""
    monkeypatch.chdir(tmp_path)

    def run(line, *more):
        monkeypatch.setattr(sys, "argv", ["stealth", *line.split(), *map(str, more)])
        with pytest.raises(SystemExit) as exit_:
            main()
        return Outcome(exit_.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def project(stealth, tmp_path, tiny_reference):
    """The folder, once it holds `key`, `index` and `messages.enc` (m1 and m2)."""
    (tmp_path / "corpus.csv").write_text(CORPUS)
    (tmp_path / "m.csv").write_text("id,text\nm1,chronic lung disease\nm2,acute kidney failure\n")
    assert stealth("keygen --out key").status == 0
    assert stealth("encrypt m.csv --key key --out messages.enc").status == 0
    built = stealth("index corpus.csv --out index --group-by code --reference", tiny_reference)
    assert built.status == 0
    return tmp_path
