"""That both sides of the default job's race do all of their work. No timing is asserted."""

import json
from types import SimpleNamespace

import numpy as np
import pytest

from scripts.measure import speed_tables
from stealth_model.crypto import Key, encrypt
from stealth_model.evaluation.running import run_study
from stealth_model.evaluation.studies import speed_default
from stealth_model.evaluation.studies.speed_peers import Peer
from stealth_model.pipeline.embedding import Stopwatch

NOTE = "+fever, " + "with the other type, " * 40 + "+left lung injury"
DIAGNOSES = ["+asthma", "+heart failure", "\u200b", "+fever"]


def recording_network(space, batches):
    """Its vector is the mean of the pieces' own."""
    table = space.reference.weights["pieces"].numpy()

    def network(ids, mask):
        batches.append([row[1 : length - 1] for row, length in zip(ids, mask.sum(1), strict=True)])
        return (table[ids] * mask[..., None]).sum(1) / mask.sum(1, keepdims=True)

    return network


@pytest.fixture(scope="module")
def run(coded, tmp_path_factory):
    """The figures, and what STEALTH and the peer were asked and answered."""
    folder = tmp_path_factory.mktemp("speed")
    for name, texts in ("visits", [NOTE]), ("terms", DIAGNOSES):
        (folder / f"{name}.jsonl").write_text("\n".join(json.dumps({"text": t}) for t in texts))
    run = SimpleNamespace(ours=[], peer=[], made=[])

    def spy(method, calls):
        def reconstruct(*args, **options):
            results = list(method(*args, **options))
            calls.append(SimpleNamespace(envelopes=args[-2], options=options, results=results))
            return results

        return reconstruct

    def make(*args, **options):
        run.made.append((args, options))
        return coded

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(speed_default, "Reconstructor", make)
        patch.setattr(speed_default, "quantised", lambda space: recording_network(space, []))
        patch.setitem(vars(coded), "reconstruct", spy(coded.reconstruct, run.ours))
        patch.setattr(Peer, "reconstruct", spy(Peer.reconstruct, run.peer))
        run.figures = run_study(
            "speed",
            [folder / "terms.jsonl"],
            notes=folder / "visits.jsonl",
            only=["default"],
            repeats=2,
        )
    return run


def test_the_timed_job_is_the_default_one(run):
    assert run.made == [(("icd10",), {"device": "auto", "dtype": "auto"})]
    timed = [call for call in run.ours if "evidence" not in call.options]
    asked = [(len(call.envelopes), call.options["findings"]) for call in timed]
    assert asked == [(1, True)] * 2 + [(3, False)] * 2 + [(1, False)] * 6
    assert all(envelope.padded for call in timed for envelope in call.envelopes)
    assert all(result.codes for call in timed for result in call.results)


def test_the_peer_answers_thirty_mentions_of_a_note_and_none_of_a_diagnosis(run):
    found = [len(result.findings or ()) for call in run.peer for result in call.results]
    assert found == sorted(found, reverse=True) and {*found} == {30, 0}


def test_the_peer_reads_every_piece_and_finds_the_nearest_rows(coded):
    space, key, batches = coded.index.space, Key.generate(), []
    network, mentions = recording_network(space, batches), {NOTE: ["fever", "left lung injury"]}
    peer = Peer(network, space, coded.index, coded.encoder.config, 128, mentions)
    note, alone = peer.reconstruct([encrypt(NOTE, key), encrypt("left lung injury", key)], key)

    pieces = peer._pieces([NOTE, "left lung injury", *mentions[NOTE]])
    assert len(pieces[0]) > space.reference.window
    read = np.concatenate([window for batch in batches for window in batch])
    assert sorted(read) == sorted(np.concatenate(pieces))
    assert note.findings[1].entry.id == alone.candidates[0].id
    vector = peer._embed([NOTE], Stopwatch())
    scores, _ = coded.index.nearest(vector, 5)
    assert [one.score for one in note.candidates] == pytest.approx([*scores[0]], abs=1e-5)


def test_each_job_has_both_sides_with_their_stages(run):
    rows = run.figures.rows
    peers, ours = rows[::2], rows[1::2]
    assert [*peers.job] == [*ours.job] == ["notes", "batch", "one"]
    assert {*peers.dtype} == {"int8"} and {*ours.dtype} == {"float32"}
    assert [*ours.vs_peer] == pytest.approx(peers.ms.values / ours.ms.values, rel=0.05, abs=0.001)
    assert (rows[["unlock_ms", "encode_ms", "search_ms"]] > 0).all(axis=None)
    assert run.figures.settings["notes"] == "visits.jsonl"


def test_its_table_is_rewritten_alone(run, tmp_path):
    older = "<!-- speed_tables runtimes -->\nOn another processor\n<!-- to here -->\n"
    (page := tmp_path / "speed.md").write_text(older)
    with pytest.raises(SystemExit, match="no place for the tables"):
        speed_tables.rewrite(page, "default", run.figures)

    page.write_text(f"<!-- speed_tables default -->\nstale\n<!-- to here -->\n{older}")
    speed_tables.rewrite(page, "default", run.figures)
    written = page.read_text()
    assert written.endswith(older) and "stale" not in written
    assert "VNNI" in written and "ran in float32" in written
    lines = [line for line in written.splitlines() if line.endswith("x |")]
    assert [line.split(" | ")[0][2:] for line in lines] == [*speed_tables.JOBS.values()]
    assert lines[0].endswith(f" {run.figures.rows.vs_peer[1]:.2f}x |")
