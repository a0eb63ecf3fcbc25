"""The last lines of a command that gives answers."""

from stealth_model.answers.results import Tally
from stealth_model.cli.console import note


def summarise(tally: Tally, wrote: str | None, *, findings: bool) -> None:
    counts = ", ".join(f"{count:,} {status}" for status, count in tally.counts.items())
    resumed = f" ({tally.resumed:,} from an earlier run)" if tally.resumed else ""
    counted = "Whole notes, not findings: " if findings else ""
    note(f"{counted}{counts}{resumed}." + (f" Wrote {wrote}." if wrote else ""))
    if tally.overfull:
        note(
            f"Notes with too many findings, marked more_findings: {tally.overfull:,}. "
            "Split them into shorter messages."
        )
