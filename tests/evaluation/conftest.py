import random

import pytest
import torch

from stealth_model.encoder import Encoder, EncoderConfig
from stealth_model.evaluation import Bench, Sample

ORGANS = ["heart", "lung", "kidney", "liver"]
WORDS = [
    "acute",
    "chronic",
    "left",
    "right",
    "fever",
    "pain",
    "failure",
    "injury",
    "asthma",
    "type",
    "other",
    "disease",
]


@pytest.fixture(scope="session")
def labelled():
    """Texts that say their label three times, so that even a random reference groups them."""
    rng = random.Random(0)
    drawn = {(rng.choice(ORGANS), *sorted(rng.sample(WORDS, 2))) for _ in range(700)}
    return {f"{organ} {a} {organ} {b} {organ}": organ for organ, a, b in sorted(drawn)}


@pytest.fixture(scope="session")
def sample(labelled):
    return Sample.of(labelled, labelled.values(), name="organs", limit=80)


@pytest.fixture(scope="session")
def untrained(tiny_space):
    """The paper's network, whose output depends on the key and the scheme but not on the text."""
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        config = EncoderConfig(layers=1, width=16, heads=2, feedforward=16, window=128)
        return Encoder(config, tiny_space).eval()


@pytest.fixture(scope="session")
def bench(tiny_encoder, untrained):
    return Bench({"full": tiny_encoder, "paper": untrained}, device="cpu")
