"""Each term against a value worked out by hand."""

from math import exp, log, sqrt

import pytest
import torch
from pytest import approx

from stealth_model.training import Comparison, LossConfig, SIELoss, terms
from stealth_model.training.learner import schedule
from stealth_model.training.sie import PieceComparison

EAST, NORTH, WEST, SOUTH = [1.0, 0.0], [0.0, 1.0], [-1.0, 0.0], [0.0, -1.0]
SLANT = [0.6, 0.8]
t = torch.tensor


def comparison(variants, targets, **more):
    return Comparison(
        t(variants)[:, 0], t(variants), t(targets), torch.arange(len(targets)), **more
    )


def test_invariance():
    # Distances 1, 2 and 1 for the first text, and 0 for the second.
    assert terms.invariance(t([[EAST, NORTH, WEST], [EAST, EAST, EAST]])) == approx(4 / 3 / 2)


def test_triplet():
    # First anchor: 1 - 0.4 + 0.1 = 0.7. Second: 0.2 - 0 + 0.1 = 0.3.
    assert terms.triplet(t([[EAST, NORTH], [NORTH, SLANT]]), 0.1) == approx(0.5)
    assert terms.triplet(t([[EAST, EAST], [NORTH, NORTH]]), 0.1) == 0


def test_anchor():
    # The mean (0.5, 0.5) is at squared distance 0.5 from east; south is at 4 from north.
    assert terms.anchor(t([[EAST, NORTH], [SOUTH, SOUTH]]), t([EAST, NORTH])) == approx(2.25)


def test_topology_and_alignment():
    # All our distances are 0. The reference's are 1, 2 and 1, with median 1.
    batch = comparison([[EAST]] * 3, [EAST, NORTH, WEST])
    losses = SIELoss(LossConfig(concentration=2, alignment=3))(batch)
    assert losses["topology"] == approx((1 + 4 + 1) / 3)
    assert losses["alignment"] == approx(3 * (1 + 4 * exp(-2) + 1) / 3)


def test_gromov_wasserstein():
    # Two points 1 apart against two 2 apart: half of all pairs are off by 1.
    assert terms.gromov_wasserstein(t([EAST, NORTH]), t([EAST, WEST])) == approx(0.5)
    points = t([EAST, SLANT, NORTH, WEST])
    assert terms.gromov_wasserstein(points[[2, 0, 3, 1]], points) == approx(0, abs=1e-6)


def test_info_nce():
    losses = terms.info_nce(3 * t([SLANT]), t([EAST, NORTH, WEST]), 1, temperature=0.5)
    assert 3 * losses.item() == approx(-log(exp(1.6) / (exp(1.2) + exp(1.6) + exp(-1.2))))


@pytest.mark.parametrize("count", [3, 512, 513, 1500])
def test_info_nce_takes_the_same_negatives_among_padding(count):
    rows = torch.randn(2, count, 4, generator=torch.Generator().manual_seed(0))
    padded = torch.nn.functional.pad(rows, (0, 0, 0, 2048 - count))
    torch.testing.assert_close(
        terms.info_nce(*padded, 0, 0.5, t(count)), terms.info_nce(*rows, 0, 0.5)
    )


def test_sentence_nce():
    losses = SIELoss(LossConfig(sentence_nce=1, temperature=1))(
        comparison([[EAST], [SLANT]], [EAST, NORTH])
    )
    assert losses["sentence_nce"] == approx((log(1 + exp(-0.4)) + log(1 + exp(-0.8))) / 2)


def test_token_and_phrase_terms():
    pieces = PieceComparison(
        t([EAST, EAST, WEST]), t([EAST, NORTH, WEST]), t([0, 0, 1]), slice(0, 3), slice(0, 2), 2
    )
    losses = SIELoss(LossConfig(token_nce=1, phrase_nce=1, temperature=1))(
        comparison([[EAST], [WEST]], [EAST, WEST], pieces=pieces)
    )
    assert losses["token_anchor"] == approx(2 / 3)
    assert losses["token_nce"] == approx(log(exp(1) + 1 + exp(-1)) - 2 / 3)
    # The first phrase's target points north-east, and the second's west.
    assert losses["phrase_nce"] == approx(log(1 + exp(-1 - sqrt(0.5))))


def test_bytes_are_pooled_over_their_pieces():
    assert terms.group_means(t([[1.0], [3.0], [5.0]]), t([0, 0, 1]), 3).tolist() == [[2], [5], [0]]


def test_terms_that_need_two_variants_drop_out():
    loss = SIELoss(LossConfig().eq13())
    assert set(loss(comparison([[EAST], [NORTH]], [EAST, WEST]))) == {"topology", "alignment"}
    assert len(loss(comparison([[EAST, EAST], [NORTH, NORTH]], [EAST, WEST]))) == 4


def test_eq13_cannot_see_a_rotation_and_the_anchor_can():
    rotated = comparison([[NORTH, NORTH], [WEST, WEST]], [EAST, NORTH])
    assert sum(SIELoss(LossConfig().eq13())(rotated).values()) == approx(0, abs=1e-6)
    assert SIELoss(LossConfig())(rotated)["anchor"] == approx(2)


def test_the_curriculum_puts_invariance_first():
    early, late = (
        SIELoss(LossConfig(curriculum=0.2))(
            comparison([[EAST, NORTH], [EAST, WEST]], [EAST, WEST], progress=progress)
        )
        for progress in (0.05, 0.5)
    )
    assert (early["invariance"], late["invariance"]) == (1.5, 1.5)
    assert (early["topology"], late["topology"]) == (1, 4)


@pytest.mark.parametrize(("step", "share"), [(1, 0.1), (10, 1), (11, 1), (56, 0.5), (100, 3e-4)])
def test_the_rate_warms_up_and_then_follows_a_cosine(step, share):
    assert schedule(step, 100, warmup=0.1) == approx(share, abs=1e-5)
