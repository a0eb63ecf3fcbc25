"""What a training step asks of a GPU's host, counted and replayed on the CPU."""

import pytest
import torch.distributed as dist

from stealth_kernels.graphs import tensors_in
from stealth_model.training import SIELoss, TrainConfig
from stealth_model.training.batches import Batches
from stealth_model.training.distributed import Ranks
from stealth_model.training.initial_encoder import initial_encoder
from stealth_model.training.label_loss import LabelLoss
from stealth_model.training.learner import Learner
from stealth_model.training.targets import cached_targets
from tests.kernels.counting import counting
from tests.kernels.pretend_graphs import pretend_graphs

FAST = {"preset": "fast", "model": {"reference_layers": [0]}}
LABELS = {"preset": "full", "model": {}, "label_column": "label", "category_length": 1}
RECIPES = [
    pytest.param({}, id="byte"),
    pytest.param({"preset": "paper", "accumulation": 2}, id="paper, accumulating"),
    pytest.param(FAST | {"optimizer": "muon", "dtype": "float16"}, id="fast, Muon, float16"),
    pytest.param(LABELS, id="labels"),
]


@pytest.fixture(scope="module")
def prepare(settings, texts, tiny_space, tmp_path_factory):
    """A learner, and the batches for each of its steps."""
    cache, texts = tmp_path_factory.mktemp("targets"), texts[:96]

    def prepare(steps, ranks=None, **changes):
        config, ranks = (
            TrainConfig.create(**settings | {"batch_size": 8} | changes),
            ranks or Ranks(),
        )
        runtime, each = config.runtime(), config.accumulation
        encoder = initial_encoder(config, texts, tiny_space, None)
        pieces = config.loss.needs_pieces
        targets = cached_targets(texts, tiny_space, cache, encoder.runtime, with_pieces=pieces)
        loss = SIELoss(config.loss)
        if config.label_column:
            loss = LabelLoss(loss, config.loss, [text[:3] for text in texts], targets.sentences, 1)
        batches = Batches(texts, targets, config, encoder, ranks)
        drawn = [[batches[step * each + n] for n in range(each)] for step in range(steps)]
        return Learner(encoder, loss, config, runtime.dtype, ranks), drawn

    return prepare


@pytest.fixture
def one_rank():
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    yield Ranks(joined=True)
    dist.destroy_process_group()


def waits_in_the_second_step(learner, batches):
    learner.step(batches[0], 1, 9)
    with counting(host=batches) as counts:
        learner.step(batches[1], 2, 9)
    return counts.waits


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_step_waits_once(prepare, recipe):
    waits = waits_in_the_second_step(*prepare(2, **recipe))
    assert len(waits) == 1, waits


def test_ranks_add_no_wait_and_broadcast_no_table_at_each_step(prepare, one_rank, monkeypatch):
    learner, batches = prepare(2, one_rank, **FAST)
    assert list(learner.losses.buffers())
    broadcasts = []
    monkeypatch.setattr(dist, "_broadcast_coalesced", lambda *args: broadcasts.append(args))
    waits = waits_in_the_second_step(learner, batches)
    # DDP reads its table of unused parameters, which is on the host where the counter cannot tell.
    assert len([wait for wait in waits if not wait.startswith("_local_scalar_dense")]) == 1, waits
    with counting() as counts:
        assert one_rank.any(True)
    assert not counts.waits
    assert not broadcasts

    learner.parallel.broadcast_buffers = True  # torch's default, which this test must notice
    learner.step(batches[0], 3, 9)
    assert broadcasts


@pytest.mark.parametrize("recipe", RECIPES)
def test_replayed_steps_on_fixed_shapes_equal_ordinary_ones(prepare, recipe):
    def losses(learner, batches):
        return [learner.step(some, step, 40) for step, some in enumerate(batches, 1)]

    recipe = recipe | {"dtype": "float32", "optimizer": "adamw"}
    expected = losses(*prepare(6, **recipe))
    with pretend_graphs():
        learner, batches = prepare(6, **recipe, cuda_graphs=True)
        replayed = losses(learner, batches)
    assert all(tensor.is_contiguous() for tensor in tensors_in(batches))  # or pinning could fail
    assert 1 <= learner.replay.captured <= 2
    for ours, theirs in zip(replayed, expected, strict=True):
        assert ours == pytest.approx(theirs, rel=1e-3, abs=1e-6)
