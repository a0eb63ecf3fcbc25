"""Training with the SIE loss."""

from stealth_model.training.card import TrainingReport
from stealth_model.training.config import LossConfig, TrainConfig
from stealth_model.training.sie import Comparison, SIELoss
from stealth_model.training.trainer import train

__all__ = [
    "Comparison",
    "LossConfig",
    "SIELoss",
    "TrainConfig",
    "TrainingReport",
    "train",
]
