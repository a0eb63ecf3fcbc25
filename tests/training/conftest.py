import json
import random

import pytest

from stealth_model.training import TrainConfig

WORDS = "acute chronic left right heart lung kidney liver fever pain failure injury asthma type"


@pytest.fixture(scope="session")
def texts():
    rng = random.Random(0)
    phrases = {frozenset(rng.sample(WORDS.split(), 3)) for _ in range(900)}
    return sorted(" ".join(sorted(words)) for words in phrases)


@pytest.fixture(scope="session")
def settings(tmp_path_factory):
    return {
        "preset": "byte",
        "model": {"layers": 1, "width": 32, "heads": 2, "feedforward": 64, "window": 64},
        "variants": 2,
        "batch_size": 16,
        "steps": 12,
        "validate_every": 4,
        "learning_rate": 5e-3,
        "device": "cpu",
    }


@pytest.fixture
def run(settings, texts, tiny_space, tmp_path):
    """Train into a folder under `tmp_path`, with changed settings and more options for `train`."""
    from stealth_model.training import train

    def run(name="model", options=None, **changes):
        config = TrainConfig.create(**settings | changes)
        options = {"texts": texts, "space": tiny_space} | (options or {})
        return train(config, tmp_path / name, **options)

    return run


@pytest.fixture
def arguments(settings, texts, tiny_reference, tmp_path):
    """The command line's equivalent of `run`, less --out."""
    (tmp_path / "one.txt").write_text("\n".join(texts[:100]))
    (tmp_path / "two.txt").write_text("\n".join(texts[100:]))
    flat = {k: v for k, v in settings.items() if k != "model"}
    flat |= {f"model.{k}": v for k, v in settings["model"].items()}
    (tmp_path / "run.toml").write_text("".join(f"{k} = {json.dumps(v)}\n" for k, v in flat.items()))
    files = [str(tmp_path / name) for name in ("run.toml", "one.txt", "two.txt")]
    return ["train", "--reference", str(tiny_reference), "--config", files[0], "--data", *files[1:]]
