"""Every attacker must find the leaks that are there, and none that are not."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from stealth_model.attacks import ATTACKS, AuditSample, Settings, chosen_plaintext, run_attacks
from stealth_model.attacks.catalogue import possible_attacks
from stealth_model.attacks.probe import WordProbe, word_counts
from stealth_model.attacks.stolen_records import read_as_vectors, sealed_vectors
from stealth_model.attacks.words import words_recovered
from stealth_model.crypto import SCHEMES, Key, derivation
from stealth_model.data import load_records
from stealth_model.evaluation.figures import Figures
from stealth_model.retrieval import Index, hidden
from stealth_model.vault import Entry, Vault, sealed_records, sealing

needs_page_map = pytest.mark.skipif("pages" not in possible_attacks(), reason="needs Linux")


def cases(report, attack):
    return {finding.case: finding for finding in report.by_attack()[attack]}


def leaking(report, attack):
    return {case for case, finding in cases(report, attack).items() if finding.verdict == "leaks"}


def probe_score(sample, vectors):
    probe = WordProbe(sample.texts[sample.known], vectors[sample.known], sample.model_words)
    truths = sample.texts[sample.held_out]
    guesses = probe.guess(vectors[sample.held_out], word_counts(truths))
    blind = probe.commonest(word_counts(truths))
    return words_recovered(truths, guesses).mean(), words_recovered(truths, blind).mean()


def test_every_finding_has_an_interval_a_baseline_and_a_control_that_beats_it(full_audit):
    assert list(full_audit.by_attack()) == possible_attacks()
    for finding in full_audit.findings:
        assert finding.low - 1e-9 <= finding.score <= finding.high + 1e-9, finding
        assert finding.control > finding.baseline + 0.03, finding
        assert finding.baseline_is and finding.control_is
        assert all(map(math.isfinite, finding.details.values()))
    for name, findings in full_audit.by_attack().items():
        assert {f.defence for f in findings} - {None} == {ATTACKS[name].defence} - {None}


def test_ciphertext_gives_no_more_than_its_length(full_audit):
    findings = full_audit.by_attack()["ciphertext-only"]
    assert [f.metric for f in findings] == ["token accuracy", "BLEU-1", "similarity"]
    for finding in findings:
        assert finding.verdict != "leaks"
        assert finding.baseline >= finding.details["length_baseline"]
    assert findings[1].control > findings[1].score + 0.3


def test_a_near_key_is_refused_and_helps_only_where_the_cipher_lets_it(full_audit):
    found = cases(full_audit, "key-mismatch")
    assert {case.partition(",")[0] for case in found} == set(SCHEMES)
    for finding in found.values():
        assert (finding.details["refused"], finding.details["right_key_refused"]) == (1, 0)
        assert finding.control == 1
    for bits in ("1 bit", "2 bits", "4 bits"):
        gcm = found[f"aes-gcm, {bits} off"]
        assert gcm.score <= gcm.baseline and gcm.details["refused_if_imported"] == 1
    assert found["xor, 1 bit off"].details["refused_if_imported"] < 0.5
    # Half of SIV's key only makes the tag, and DES ignores one bit in eight.
    leaks = {case.partition(",")[0] for case in leaking(full_audit, "key-mismatch")}
    assert {"xor", "aes-siv"} <= leaks <= {"xor", "aes-siv", "3des-ecb", "3des-cbc"}


def test_an_oracle_breaks_reused_keys_and_ecb(full_audit):
    assert leaking(full_audit, "chosen-plaintext") == {
        "equal blocks: aes-gcm, reused key and nonce",
        "equal blocks: aes-ecb, reused key",
        "repeats in a text: aes-ecb, per-message keys",
        "repeats in a text: aes-ecb, reused key",
        "keystream reuse: aes-gcm, reused key and nonce",
        "keystream reuse: rc4, reused key",
        "frequencies: aes-gcm, reused key and nonce",
        "frequencies: xor, reused key",
    }


def test_the_audit_would_notice_if_encrypt_reused_its_keys(audited, monkeypatch):
    monkeypatch.setattr(derivation.Header, "message_key", lambda *_: bytes(range(16)))
    oracle = chosen_plaintext.oracle("rc4", chosen_plaintext.FRESH, audited.rng("test"))
    attacker, _ = chosen_plaintext.keystream_reuse(oracle, audited, audited.held_out)
    assert attacker.mean == 1


def test_length_identifies_one_text_for_each_distinct_size(full_audit, phrases):
    found, count = cases(full_audit, "length"), len(phrases)
    lengths = {len(text) for text in phrases}
    both = {(len(text), len(text.split())) for text in phrases}
    assert found[f"bytes, among {count}"].score == pytest.approx(len(lengths) / count)
    assert found[f"bytes and pieces, among {count}"].score == pytest.approx(len(both) / count)
    padded = found[f"padded bytes and pieces, among {count}"]
    assert (padded.score, padded.verdict) == (pytest.approx(1 / count), "no gain")
    assert next(iter(found)) == f"padded bytes, among {count}"  # the chief one is the default
    growth = 64 * count / sum(map(len, phrases))
    assert padded.details["ciphertext_growth"] == pytest.approx(growth)


def test_membership_shows_in_an_overfitted_model_and_not_in_full(full_audit):
    auc, rate = full_audit.by_attack()["membership"]
    assert (auc.score, rate.score, auc.verdict) == (0.5, pytest.approx(0.01), "no gain")
    assert auc.control > 0.9 and rate.control > 0.5


def test_linkage_equals_coverage_until_the_embeddings_are_sealed(full_audit):
    found = cases(full_audit, "linkage")
    shares = [finding for finding in found.values() if finding.defence is None]
    assert [f.score for f in shares] == [f.details["coverage"] for f in shares]
    assert shares[0].score == 1 > shares[1].score > shares[-1].score
    assert all(found[finding.defended_case].score < 0.06 for finding in shares)


def test_each_case_of_an_attack_with_a_defence_is_repeated_with_it(full_audit):
    for name, findings in full_audit.by_attack().items():
        defended = {(f.case, f.metric) for f in findings if f.defence == ATTACKS[name].defence}
        twins = {(f.defended_case, f.metric) for f in findings if f.defence is None}
        assert twins == defended or ATTACKS[name].defence is None, name


def test_inversion_works_only_on_unsealed_embeddings(full_audit):
    assert leaking(full_audit, "inversion") == {"word probe, unsealed", "decoder, unsealed"}


def test_a_real_records_file_gives_the_probe_nothing(audited, tmp_path):
    dim = audited.space.dim
    vault = Vault.open_or_create(tmp_path / "v", Key.generate(), space="tiny", dim=dim)
    vault.add(Entry("all", str(row), vector) for row, vector in enumerate(audited.embeddings))
    score, baseline = probe_score(audited, read_as_vectors(sealed_records(tmp_path / "v"), dim))
    assert score < baseline + 0.12 < probe_score(audited, audited.embeddings)[0] - 0.3


def test_the_audit_would_notice_if_the_vault_stopped_sealing(audited, monkeypatch):
    monkeypatch.setattr(sealing, "_seal", lambda key, content, associated: bytes(12) + content)
    assert np.allclose(sealed_vectors(audited.embeddings, "tiny"), audited.embeddings, atol=1e-6)


def test_scores_leak_more_than_codes_and_enough_of_them_give_the_embedding(full_audit):
    five, _, codes = full_audit.by_attack()["output"]
    assert five.control > five.score > codes.score > codes.baseline
    assert five.details["embedding_cosine"] > codes.details["embedding_cosine"]
    removed = (five.score - codes.score) / (five.score - five.baseline)
    assert codes.details["leak_removed"] == pytest.approx(removed)


def test_output_searches_a_given_index_without_the_targets(phrases, tiny_encoder, full_audit):
    index = Index.build([text.upper() for text in phrases], space=tiny_encoder.space)
    report = run_attacks(
        AuditSample(phrases, tiny_encoder, index=index), ["output"], Settings(top_k=64)
    )
    everything, one, _ = report.findings
    assert everything.details["embedding_cosine"] > 0.999
    alone = cases(full_audit, "output")[one.case]
    assert one.details["embedding_cosine"] == pytest.approx(alone.details["embedding_cosine"], 1e-3)


def test_a_run_repeats_whatever_the_global_seed(audited, full_audit):
    with torch.random.fork_rng([]):
        torch.manual_seed(123)
        again = run_attacks(audited, ["inversion"], Settings.quick(beam=2))
    assert (
        cases(again, "inversion")["decoder, unsealed"]
        == (cases(full_audit, "inversion")["decoder, unsealed"])
    )


def test_embeddings_give_away_most_content_words_of_held_out_icd_descriptions(full_encoder):
    descriptions = (record.text for record in load_records("icd10") if "#" not in record.id)
    sample = AuditSample(descriptions, full_encoder)
    unsealed, baseline = probe_score(sample, sample.embeddings)
    sealed, _ = probe_score(sample, sealed_vectors(sample.embeddings, "default"))
    assert unsealed >= 0.6 and sealed <= baseline < 0.15


def test_the_recorded_audit_has_every_attack_and_no_text():
    rows = Figures.shipped("attacks").rows
    assert list(rows["attack"].unique()) == list(ATTACKS)
    assert "examples" not in rows
    assert (rows["control"] > rows["baseline"]).all()


@needs_page_map
def test_pages_show_the_answer_under_table_and_nothing_under_scan(full_audit):
    table, scan = cases(full_audit, "pages").values()
    assert table.verdict == "leaks" and table.score > 0.8 and table.control > 0.95
    assert scan.verdict == "no gain" and scan.score == pytest.approx(scan.baseline)


@needs_page_map
def test_pages_would_show_a_scan_that_read_only_the_wanted_rows(audited, monkeypatch):
    def by_index(table, ids):
        return table[ids] * (ids >= 0)[:, None]

    monkeypatch.setattr(hidden, "scan", SimpleNamespace(fetch=by_index))
    report = run_attacks(audited, ["pages"], Settings.quick(targets=20))
    assert leaking(report, "pages") == {"table lookup", "scan lookup"}
