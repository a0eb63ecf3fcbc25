"""The default reference on real text. `scripts/measure/models.py` does the same on all of it."""

import numpy as np
import pytest

from stealth_model.data import load_records
from stealth_model.encoder.spaces.baseline import PlaintextEmbedder

DOMAINS = "general ecommerce medical technical content reading corporate finance legal multilingual"


@pytest.fixture(scope="module")
def baseline(full_encoder):
    return PlaintextEmbedder(full_encoder.space, device="cpu")


def test_full_equals_the_reference(full_encoder, baseline, sealed):
    texts = ["Type 2 diabetes", "naïve café [SEP] 肺炎 한국어", "x" * 120, "a long cough. " * 70]
    vectors = full_encoder.embed(sealed(texts)).vectors
    np.testing.assert_allclose(vectors, baseline.embed(texts), atol=1e-5)


@pytest.mark.parametrize("domain", [*DOMAINS.split(), "long"])
def test_full_equals_the_reference_in_each_domain(
    full_encoder, baseline, sealed, shared_data, domain
):
    records = list(load_records(shared_data / "eval" / f"{domain}.jsonl"))
    texts = [record.text for record in records[: 1 if domain == "long" else 8]]
    vectors = full_encoder.embed(sealed(texts)).vectors
    np.testing.assert_allclose(vectors, baseline.embed(texts), atol=1e-5)
