"""Notes and progress bars. Both go to standard error, which leaves standard output to results."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from stealth_model.progress import Progress


def note(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


@contextmanager
def progress_bar(description: str) -> Iterator[Progress]:
    """Yield a callback that draws a bar with an estimate. Only a terminal shows it."""
    from tqdm import tqdm

    with tqdm(desc=description, disable=None, leave=False, dynamic_ncols=True) as bar:

        def update(done: int, total: int | None) -> None:
            bar.total = total
            bar.update(done - bar.n)

        yield update
