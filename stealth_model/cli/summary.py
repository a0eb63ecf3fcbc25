"""The last lines of a command that gives answers."""

from stealth_model.answers.results import Tally
from stealth_model.cli.console import many, note


def summarise(tally: Tally, wrote: str | None) -> None:
    counts = ", ".join(f"{count:,} {status}" for status, count in tally.counts.items())
    resumed = f" ({tally.resumed:,} from an earlier run)" if tally.resumed else ""
    if tally.codes is not None:
        counts = f"{many(tally.total, 'message')}: {many(tally.codes, 'code')}"
        counts += f", {tally.to_review:,} to review"
        counts += f", {failed:,} error" if (failed := tally.counts["error"]) else ""
    note(f"{counts}{resumed}." + (f" Wrote {wrote}." if wrote else ""))
    if tally.overfull:
        note(
            f"Notes with too many findings, marked more_findings: {tally.overfull:,}. "
            "Split them into shorter messages."
        )
