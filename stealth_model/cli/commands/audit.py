"""`stealth audit`"""

import json
from typing import Annotated

import typer

from stealth_model.attacks import EnvelopeAudit, audit_envelopes
from stealth_model.cli import options
from stealth_model.cli.console import emit
from stealth_model.crypto import read_envelopes
from stealth_model.errors import StealthError


def audit(
    envelopes: options.EnvelopesArgument,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, not a table.")] = False,
    strict: Annotated[
        bool, typer.Option("--strict", help="Exit with status 1 if anything is found.")
    ] = False,
) -> None:
    """Find repeated nonces, duplicates, weak schemes and revealing lengths. Needs no key."""
    result = audit_envelopes(read_envelopes(envelopes))
    emit(json.dumps(result.to_dict()) if as_json else _table(result))
    failed = [found.check for found in result.problems if strict or found.check == "unreadable"]
    if failed:
        raise StealthError(f"The audit found: {', '.join(failed)}. Its output has the fix.")


def _table(result: EnvelopeAudit) -> str:
    lines = []
    for found in result.checks:
        count = f"{found.count:,} of {result.envelopes:,} ({found.severity})"
        lines.append(f"{found.check:<24}{count if found.count else 'none'}")
        if found.count:
            details = [f"{name.replace('_', ' ')}: {n:,}" for name, n in found.details.items()]
            first = f"First envelopes, counted from 1: {found.positions}"
            # As JSON, an id cannot send control characters to the terminal.
            ids = f"Their ids: {json.dumps(found.ids)}" if any(found.ids) else ""
            notes = [found.cause, "; ".join(details), first, ids, found.remedy]
            lines += [f"    {line}" for line in notes if line]
    return "\n".join(lines)
