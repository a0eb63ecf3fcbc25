"""Data sets on the Hugging Face hub, through `datasets`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from stealth_model.data.tables import Table, as_text
from stealth_model.errors import StealthError, UsageError
from stealth_model.extras import needing

_PREFERRED_SPLITS = ("train", "validation", "test")


def parse_address(address: str) -> tuple[str, str | None, str | None]:
    """Split "owner/name[/config][:split]" into the hub id, the config and the split."""
    path, _, split = address.partition(":")
    parts = path.split("/")
    if len(parts) not in (2, 3) or not all(parts):
        raise UsageError(f"hub:{address} is not an address. Write hub:owner/name[/config][:split].")
    return "/".join(parts[:2]), parts[2] if len(parts) == 3 else None, split or None


def hub_table(hub_id: str, config: str | None, split: str | None) -> Table:
    """Rows stream, so reading a few does not fetch the whole data set."""
    name = f"hub:{hub_id}"
    with _explaining_failure(name), needing("hub", f"Reading {name}"):
        from datasets import load_dataset

        splits = load_dataset(hub_id, config, streaming=True)
        split = split or next(s for s in (*_PREFERRED_SPLITS, *splits) if s in splits)
        if split not in splits:
            raise StealthError(f"{name} has no split {split!r}. Choose from {', '.join(splits)}.")
        columns = splits[split].column_names or list(next(iter(splits[split]), ()))
    return Table(name, list(columns), _rows(name, splits[split]))


def _rows(name: str, split: Any) -> Iterator[dict[str, str]]:
    with _explaining_failure(name):
        for row in split:
            yield {column: as_text(value) for column, value in row.items()}


@contextmanager
def _explaining_failure(name: str) -> Iterator[None]:
    try:
        yield
    except StealthError:
        raise
    except ImportError:
        raise StealthError(f"{name} needs `datasets`. Run `pip install datasets`.") from None
    except Exception as error:  # `datasets` passes on the errors of its many transports
        cause = (str(error).strip().splitlines() or [type(error).__name__])[0][:200].rstrip(".")
        raise StealthError(
            f"Cannot load {name}: {cause}. Check the id and the network, or give a local file."
        ) from None
