"""The encoder that a run begins with: a new one, or one with a trained model's weights."""

from collections.abc import Callable, Sequence

import torch

from stealth_model.encoder import Encoder, Space, load_encoder
from stealth_model.encoder.network.backbone import Backbone
from stealth_model.errors import UsageError
from stealth_model.training.config import TrainConfig
from stealth_model.training.locality import start_local

_FIT_TEXTS = 10_000
_CALIBRATED = ("match_threshold", "related_threshold")


def initial_encoder(
    config: TrainConfig,
    texts: Sequence[str],
    space: Space | None,
    adapt: Callable[[Encoder], None] | None,
) -> Encoder:
    if config.reference is not None:
        if config.start_from is not None:
            raise UsageError("A trained model has its reference. Drop `reference` or `start_from`.")
        space = space or Space.fit(config.reference, texts[:: len(texts) // _FIT_TEXTS + 1])
    with torch.random.fork_rng([]):
        torch.manual_seed(config.seed)
        if config.label_column:
            encoder = _to_tune(config, Space.of_model(config.start_from or "full") or space)
        elif config.start_from is None:
            encoder = _new(config, space or Space.default())
        else:
            encoder = _trained(config.start_from, config, space)
        if adapt:
            adapt(encoder)
    return encoder


def _new(config: TrainConfig, space: Space) -> Encoder:
    encoder = Encoder(config.encoder_config(space.reference), space)
    if config.local_start and config.preset in ("byte", "paper"):
        start_local(encoder)
    return encoder


def _to_tune(config: TrainConfig, space: Space | None) -> Encoder:
    """It lies in the untuned space, whose geometry SIE keeps, with any weights tuned before."""
    space = space or Space.default()
    if config.start_from and not space.tuning:
        raise UsageError("With labels, `start_from` takes a model that learnt from labels.")
    encoder = _new(config, space.untuned)
    encoder.backbone = Backbone(encoder.config, space.reference, space.prompts)
    return encoder


def _trained(model: str, config: TrainConfig, space: Space | None) -> Encoder:
    encoder = load_encoder(model, space=space, device="cpu")
    wanted = vars(config.encoder_config(encoder.space.reference))
    for name, value in vars(encoder.config).items():
        if name not in _CALIBRATED and value != wanted[name]:
            raise UsageError(
                f"{model} has {name} = {value}, but this run has {wanted[name]}. "
                "Give the `preset`, `size` and model settings that it was trained with."
            )
    return encoder
