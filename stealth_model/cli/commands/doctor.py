"""`stealth doctor`"""

import json
from dataclasses import asdict
from typing import Annotated

import typer

from stealth_model.cli.console import emit


def doctor(
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Report on CUDA, Triton, precision, FAISS and the caches, with fixes."""
    from stealth_model.doctor import diagnose

    results = diagnose()
    if as_json:
        emit(json.dumps({"rows": [asdict(result) for result in results]}))
    else:
        for result in results:
            emit(f"{result.name:<13}{result.state:<9}{result.detail}")
            if result.fix:
                emit(f"{'':<22}{result.fix}")
    if any(result.state == "problem" for result in results):
        raise typer.Exit(1)
