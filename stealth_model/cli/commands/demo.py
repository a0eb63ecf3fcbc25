"""`stealth demo`"""

import os
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from stealth_model.cli.options import CodeSetOption
from stealth_model.coding.code_set import CodeSet
from stealth_model.data import BUILTIN_CORPORA
from stealth_model.errors import StealthError
from stealth_model.locations import assets_dir, bundle_dir


def demo(
    index: Annotated[
        str | None,
        typer.Option(help="An index's folder, or a built-in corpus.", show_default="icd10"),
    ] = None,
    code_set: CodeSetOption = None,
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, show_default="8501, or the next that is free")
    ] = None,
    browser: Annotated[bool, typer.Option(help="Open the app in a browser.")] = True,
) -> None:
    """Run the app, for this machine only."""
    if index is not None:
        if index not in BUILTIN_CORPORA and not Path(index).is_dir():
            raise StealthError(
                f"{index} is neither a folder nor a built-in corpus. Make one with `stealth index`."
            )
        os.environ["STEALTH_APP_INDEX"] = index
    if code_set is not None:
        CodeSet.load(code_set)  # a wrong file is refused here, and not on a page
        os.environ["STEALTH_APP_CODE_SET"] = str(code_set.resolve())

    # The pages load these later, where their absence would show only as a broken page.
    assets_dir()
    if find_spec("torch") is None:
        raise ModuleNotFoundError("No module named 'torch'", name="torch")
    from streamlit.web import cli

    # The settings beside app.py say the same, but only a flag overrides the environment.
    flags = ["--server.address=localhost", "--browser.gatherUsageStats=false"]
    if port is not None:
        flags.append(f"--server.port={port}")
    if not browser:
        flags.append("--server.headless=true")
    cli.main(["run", str(bundle_dir() / "app.py"), *flags], prog_name="streamlit")
