"""Where shipped files and caches live."""

import os
from pathlib import Path

from platformdirs import user_cache_path

from stealth_model.extras import needing

_PACKAGE = Path(__file__).resolve().parent


def bundle_dir() -> Path:
    """The folder of `app.py`, `pages/` and `assets/`: the package in a wheel, else the checkout."""
    return _PACKAGE if (_PACKAGE / "app.py").is_file() else _PACKAGE.parent


def assets_dir() -> Path:
    folder = bundle_dir() / "assets"
    if not folder.is_dir():
        with needing("reconstruct", "Loading a shipped model or result"):
            raise ModuleNotFoundError(f"{folder} is missing", name="stealth_model_assets")
    return folder


def cache_dir() -> Path:
    """Holds only what is derived from public data. `STEALTH_CACHE` moves it."""
    return Path(os.environ.get("STEALTH_CACHE") or user_cache_path("stealth"))
