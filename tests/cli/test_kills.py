"""Real kills. The input is a pipe that stays open, so the process cannot finish first."""

import csv
import json
import subprocess
import sys
import time

from stealth_model.crypto import encrypt, load_key, write_envelopes
from stealth_model.retrieval import Index


def kill_midway(project, line, content, chunks):
    command = [sys.executable, "-m", "stealth_model", *line.split()]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            process.stdin.write(content)
            process.stdin.flush()
            while not list(project.glob(chunks)):
                assert process.poll() is None, process.stderr.read()
                time.sleep(0.05)
        finally:
            process.kill()


def test_reconstruct_resumes_after_a_kill(stealth, project):
    key, ids = load_key("key"), [str(number) for number in range(1000)]
    write_envelopes("all.enc", (encrypt("fever", key, scheme="xor", id=id_) for id_ in ids))
    line = "reconstruct {} --key key --index index --out r.csv"
    kill_midway(project, line.format("-"), (project / "all.enc").read_bytes(), "r.csv.*/*.chunk")
    assert not (project / "r.csv").exists()

    assert stealth(line.format("all.enc")).status == 0
    with (project / "r.csv").open(encoding="utf-8-sig", newline="") as file:
        assert [row["id"] for row in csv.DictReader(file)] == ids
    assert json.loads((project / "r.csv.manifest.json").read_text())["resumed"] == 512
    assert sorted(path.name for path in project.glob("*r.csv*")) == ["r.csv", "r.csv.manifest.json"]


def test_adding_to_an_index_resumes_after_a_kill(stealth, project):
    rows = [{"id": f"n{n}", "text": f"fever {n}", "note": "x" * 100} for n in range(1500)]
    content = "".join(f"{json.dumps(row)}\n" for row in rows)
    kill_midway(project, "index - --out index --add", content.encode(), "index/.unfinished/*.chunk")
    assert len(Index.load("index")) == 4

    (project / "more.jsonl").write_text(content)
    assert stealth("index more.jsonl --out index --add").status == 0
    assert [record.id for record in Index.load("index")][4:] == [row["id"] for row in rows]
    assert len(list(project.glob("index/data-*"))) == 1
