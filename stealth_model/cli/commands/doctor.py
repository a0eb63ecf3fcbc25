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

    findings = diagnose()
    if as_json:
        emit(json.dumps({"rows": [asdict(finding) for finding in findings]}))
    else:
        for finding in findings:
            emit(f"{finding.name:<13}{finding.state:<9}{finding.detail}")
            if finding.fix:
                emit(f"{'':<22}{finding.fix}")
    if any(finding.state == "problem" for finding in findings):
        raise typer.Exit(1)
