import pytest

from stealth_model.crypto import SCHEMES
from stealth_model.encoder import Encoder, resolve_runtime
from stealth_model.errors import StealthError, UsageError
from stealth_model.training import TrainConfig
from stealth_model.training.batches import Batches, seal
from stealth_model.training.distributed import Ranks
from stealth_model.training.splits import part_of, passages, split
from stealth_model.training.targets import cached_targets


def test_splits_are_80_10_10_and_share_no_text(tiny_space):
    texts = [f"fever {n}" for n in range(3000)]
    splits = split(
        [*texts, *map(str.upper, texts), "\u200b"], tiny_space, max_bytes=99, held_out=999
    )
    assert sorted(splits.train + splits.validation + splits.test) == sorted(texts)
    assert len(splits.validation) == pytest.approx(300, abs=45)
    assert len(splits.test) == pytest.approx(300, abs=45)
    assert {part_of(text) for text in splits.test} == {"test"}


def test_passages_lose_nothing_and_stay_with_their_text(tiny_space):
    assert list(passages("One two. Three four five six", 16)) == [
        "One two.",
        "Three four five",
        "six",
    ]
    assert list(passages("é" * 10, 17)) == ["é" * 8, "éé"]
    texts = [f"fever of {n}. Pain of {n}." for n in range(200)]
    splits = split(texts, tiny_space, max_bytes=16, held_out=999)
    numbers = [{text.split()[-1] for text in part} for part in vars(splits).values()]
    assert sum(map(len, numbers)) == 200


def test_no_key_is_used_twice_unless_it_is_fixed(settings):
    def keys(config):
        return {
            variant.key
            for part in ("train", "validation", "test")
            for step in range(3)
            for sample in range(4)
            for variant in seal("fever", config, part, step, sample, 5).variants
        }

    assert len(keys(TrainConfig.create(**settings))) == 3 * 3 * 4 * 5
    assert len(keys(TrainConfig.create(**settings, fixed_key=True))) == 1


def test_a_mix_uses_every_scheme(settings, monkeypatch):
    monkeypatch.setattr("stealth_model.training.batches.seal_chosen", lambda _, name, **__: name)
    config = TrainConfig.create(**settings, schemes=["all"])
    assert {seal("fever", config, "train", step, 0, 1) for step in range(200)} == set(SCHEMES)


@pytest.mark.parametrize("preset", ["byte", "paper"])
def test_spans_point_at_each_pieces_bytes(settings, tiny_space, tmp_path, preset):
    texts = ["Héart  pains", "肺 [SEP]"]
    config = TrainConfig.create(**settings | {"preset": preset, "batch_size": 2})
    encoder = Encoder(config.encoder_config(tiny_space.reference), tiny_space)
    targets = cached_targets(texts, tiny_space, tmp_path, resolve_runtime("cpu"), with_pieces=True)
    batch = Batches(texts, targets, config, encoder, Ranks())[0]
    covered, owners = batch.tokens.pieces.ids[batch.pieces.tokens], batch.pieces.owners
    found = [bytes(covered[owners == piece].tolist()) for piece in batch.pieces.mine]
    spans = [["Héart", "pain", "s"], ["肺", "[", "S", "E", "P", "]"]]
    expected = []
    for sample in batch.samples.tolist():
        message = seal(texts[sample], config, "train", 0, sample, config.variants)
        data = texts[sample].encode()
        source = data if preset == "byte" else message.variants[0].ciphertext
        expected += [source[data.rindex(p.encode()) :][: len(p.encode())] for p in spans[sample]]
    assert found == expected
    assert len(batch.pieces.states) == len(expected)


def test_the_reference_runs_once(texts, tiny_space, tmp_path, monkeypatch):
    arguments = (texts[:5], tiny_space, tmp_path, resolve_runtime("cpu"))
    cached_targets(*arguments, with_pieces=True)
    expected = tiny_space.embed(texts[:5], device="cpu")
    monkeypatch.setattr(tiny_space, "read", None)
    assert (cached_targets(*arguments, with_pieces=True).sentences == expected).all()


def test_flags_override_the_file_which_overrides_the_recipe(tmp_path):
    file = tmp_path / "run.toml"
    file.write_text('preset = "paper"\nsize = "base"\nseed = 1\n[loss]\nmargin = 0.5', "utf-8-sig")
    config = TrainConfig.create(file, seed=2, loss={"triplet": 3}, epochs=None, eq13=True)
    assert (config.seed, config.epochs, config.learning_rate) == (2, 10, 2e-5)
    assert (config.loss.margin, config.loss.triplet, config.loss.anchor) == (0.5, 3, 0)
    assert TrainConfig.create(preset="paper").learning_rate == 1e-3


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"preset": "slow"}, "preset.*'fast', 'byte' or 'paper'"),
        ({"preset": "full"}, "full learns only from labels"),
        ({"learning_rate": float("nan")}, "learning_rate"),
        ({"dtype": "int8"}, "cannot run in int8"),
        ({"cuda_graphs": True, "gradient_checkpointing": True}, "combined with gradient_check"),
        ({"cuda_graphs": True, "loss": {"gromov_wasserstein": 1}}, "combined with loss.gromov"),
        ({"batch_size": 1}, "batch_size"),
        ({"stepz": 1}, "stepz: there is no such setting"),
        ({"loss": {"anchor": -1}}, "loss.anchor"),
        ({"schemes": ["rot13"]}, "rot13"),
        ({"model": {"width": 30, "heads": 4}}, "multiple of model.heads"),
        ({"model": {"width": "wide"}}, "model.width"),
        ({"preset": "fast"}, "not a setting of fast"),
        ({"variants": 1, "eq13": True, "loss": {"topology": 0, "alignment": 0}}, "No loss term"),
    ],
)
def test_a_bad_setting_is_named(run, changes, message):
    with pytest.raises(UsageError, match=message):
        run(**changes)


def test_too_little_data_is_refused(run, texts):
    with pytest.raises(StealthError, match="Too little data: 9 distinct texts"):
        run(options={"texts": texts[:9] * 50})
