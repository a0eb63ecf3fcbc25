"""Where shipped files and caches live."""

import os
from pathlib import Path

from platformdirs import user_cache_path

_PACKAGE = Path(__file__).resolve().parent


def bundle_dir() -> Path:
    """The folder of `app.py`, `pages/` and `assets/`: the package in a wheel, else the checkout."""
    return _PACKAGE if (_PACKAGE / "assets").is_dir() else _PACKAGE.parent


def assets_dir() -> Path:
    return bundle_dir() / "assets"


def cache_dir() -> Path:
    """Holds only what is derived from public data. `STEALTH_CACHE` moves it."""
    return Path(os.environ.get("STEALTH_CACHE") or user_cache_path("stealth"))
