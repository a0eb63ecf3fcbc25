"""Results go to standard output, and notes and progress bars to standard error."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

import typer

from stealth_model.errors import StealthError
from stealth_model.progress import Progress


def emit(result: str, end: str = "\n") -> None:
    """Print a result now. A failure is reported here, where nothing else can be blamed."""
    with writing_results():
        print(result, end=end, flush=True)


@contextmanager
def writing_results() -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise typer.Exit(1) from None  # the reader, such as `head`, has all that it wanted
    except OSError as error:
        raise StealthError(
            f"Cannot write to standard output: {error.strerror}. Free space, or send it elsewhere."
        ) from None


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


def many(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
