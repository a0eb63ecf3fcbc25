import random

import pytest

from stealth_model.attacks import AuditSample, Settings, run_attacks

NOUNS = """acute chronic left right heart lung kidney liver fever pain failure disease disorder
infection injury fracture diabetes asthma type"""


@pytest.fixture(scope="session")
def phrases():
    """Distinct sets of words that the tiny reference knows, each in alphabetical order."""
    rng = random.Random(0)
    drawn = (sorted(rng.sample(NOUNS.split(), rng.randint(2, 4))) for _ in range(500))
    return list(dict.fromkeys(map(" ".join, drawn)))[:400]


@pytest.fixture(scope="session")
def audited(phrases, tiny_encoder):
    return AuditSample(phrases, tiny_encoder)


@pytest.fixture(scope="session")
def full_audit(audited):
    return run_attacks(audited, settings=Settings.quick(beam=2))
