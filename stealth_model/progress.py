"""How long-running calls report progress."""

from collections.abc import Callable

Progress = Callable[[int, int | None], None]
"""Called with the items done so far and the total, which is None while it is unknown."""
