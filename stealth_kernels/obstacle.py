"""Why Triton cannot run."""

from typing import NamedTuple


class Obstacle(NamedTuple):
    cause: str
    fix: str
