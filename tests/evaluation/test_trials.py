import math

import pytest
import torch
import torch.nn.functional as F

from stealth_model.encoder import Encoder
from stealth_model.errors import UsageError
from stealth_model.evaluation import (
    Bench,
    Sample,
    measure_architecture,
    measure_keys,
    measure_losses,
)
from stealth_model.evaluation.studies import ablations, trials
from stealth_model.evaluation.studies.rival_networks import use_gpt2, use_mixture_of_experts
from stealth_model.training.rivals import RIVALS

NETWORK = {"layers": 1, "width": 32, "heads": 2, "feedforward": 32, "pooling": "mean"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("trials")


@pytest.fixture
def run(labelled, tiny_space, folder, monkeypatch):
    budget = {"model": NETWORK, "batch_size": 12, "learning_rate": 2e-2, "variants": 2}
    monkeypatch.setitem(trials.BUDGETS, "tiny", budget)
    bench = Bench([], space=tiny_space, device="cpu", work=folder)

    def run(measure, *only, steps=30):
        table = measure([Sample.of(labelled)], bench, steps=steps, scheme="rc4", only=only)
        return table.set_index("model")

    return run


def test_losses_differ_in_what_they_teach(run):
    table = run(measure_losses, "sie", "eq13", "cosine")
    assert table["kind"].dropna().tolist() == ["sie", "ablation", "rival"]
    assert table.loc[["sie", "cosine"], "cosine"].min() > 0.8
    assert abs(table.loc["eq13", "cosine"]) < 0.5  # nothing ties it to the reference's axes
    assert table.loc["sie", "cosine"] != table.loc["cosine", "cosine"]


def test_each_ablation_drops_exactly_one_term():
    shared = trials.BUDGETS["tiny"] | {"preset": "byte"}
    weights = {
        t.name: vars(trials._config(shared, t.settings).loss) for t in ablations.loss_trials()
    }
    dropped = {
        name: [term for term, weight in own.items() if weight != weights["sie"][term]]
        for name, own in weights.items()
        if name.startswith("sie-no-")
    }
    assert len(dropped) == 9 and len(weights) == 2 + 9 + 18
    assert all(terms == [name[7:].replace("-", "_")] for name, terms in dropped.items())


def test_only_the_keystream_lets_a_network_learn(run):
    table = run(measure_architecture, "byte", "byte-no-key-encoder", "paper")
    learned = table["dimension_pearson"]
    assert learned[["byte", "byte-no-key-encoder"]].min() > learned["paper"] + 0.2
    assert table.loc["byte-no-key-encoder", "parameters"] < table.loc["byte", "parameters"]


def test_keys_sets_the_variants_in_training_and_testing(run, monkeypatch):
    seen, read = set(), Encoder.read

    def watched(encoder, messages, lookup, **options):
        seen.add((encoder.training, len(messages[0].variants)))
        return read(encoder, messages, lookup, **options)

    monkeypatch.setattr(Encoder, "read", watched)
    table = run(measure_keys, "byte-k1", "byte-k3", steps=2)
    assert table["variants"].dropna().tolist() == [1, 3]
    assert seen >= {(True, 1), (True, 3), (False, 1), (False, 3)}
    seen.clear()
    assert run(measure_keys, "byte-k1", "byte-k3", steps=2).equals(table)
    assert not seen  # finished trials are not trained again


def test_unknown_trial(run):
    with pytest.raises(UsageError, match="byte-k10"):
        run(measure_keys, "byte-k11")


@pytest.mark.parametrize(
    ("adapt", "part"), [(use_gpt2, "c_attn"), (use_mixture_of_experts, "experts")]
)
def test_rival_networks_read_each_text_apart(adapt, part, untrained, bench):
    encoder = Encoder(
        trials.TrainConfig.create(preset="byte", model=NETWORK).encoder_config(None),
        untrained.space,
    )
    adapt(encoder)
    assert any(part in name for name, _ in encoder.named_parameters())
    messages, _ = bench.unlocked(["fever", "chronic lung disease", "liver"], "rc4", 1)
    together, alone = (
        encoder.eval().embed(some, "table").vectors for some in (messages, messages[:1])
    )
    assert together[0] == pytest.approx(alone[0], abs=1e-5)
    assert together[0] != pytest.approx(together[2], abs=1e-3)


@pytest.mark.parametrize("name", RIVALS)
def test_every_rival_prefers_the_targets_and_has_a_gradient(name):
    generator = torch.Generator().manual_seed(0)
    targets, wrong = F.normalize(torch.randn(2, 16, 8, generator=generator), dim=2)
    loss = RIVALS[name](wrong.requires_grad_(), targets)
    loss.backward()
    assert RIVALS[name](targets, targets) < loss
    assert 0 < wrong.grad.norm() < math.inf


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("cosine", 1 / 2),
        ("mse", 2 / 4),
        ("l1", 2 / 4),
        ("mse-cosine", 2 / 4),
        ("coral", 4 * 0.5**2),
        ("spectral", 1 / 2 - 2 * (1 / 2)),
        ("mmd", (1 - math.exp(-2)) / 2),
        ("barlow-twins", 2),
        ("triplet", (0 + math.sqrt(2) + 0.2) / 1),
        ("quadruplet", (0 + 3) / 2 + (0 + 2.5) / 2),
    ],
)
def test_rivals_on_a_collapsed_batch(name, expected):
    collapsed = torch.tensor([[1.0, 0.0], [1.0, 0.0]])
    assert RIVALS[name](collapsed, torch.eye(2)).item() == pytest.approx(expected, abs=1e-5)
