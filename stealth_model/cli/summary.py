"""The last lines of a command that gives answers."""

from pathlib import Path

from stealth_model.answers.results import Tally
from stealth_model.cli.console import many, note
from stealth_model.coding.worklist import Worklist


def summarise(tally: Tally, wrote: str | None) -> None:
    counts = ", ".join(f"{count:,} {status}" for status, count in tally.counts.items())
    resumed = f" ({tally.resumed:,} from an earlier run)" if tally.resumed else ""
    review = ""
    if tally.codes is not None:
        counts = _visits(tally.total, tally.codes, tally.to_review)
        others = {"with no code": tally.uncoded, "with an error": tally.counts["error"]}
        why = ", ".join(f"{count:,} {what}" for what, count in others.items() if count)
        review = f" Visits to review: {tally.visits_to_review:,}" + (f" ({why})." if why else ".")
    note(f"{counts}{resumed}.{review}" + (f" Wrote {wrote}." if wrote else ""))
    if tally.overfull:
        note(
            f"Notes with too many findings, marked more_findings: {tally.overfull:,}. "
            "Split them into shorter messages."
        )


def summarise_decisions(worklist: Worklist, wrote: Path) -> None:
    visits = worklist.visits
    lines = [line for visit in visits for line in visit.standing.values()]
    counts = _visits(len(visits), len(lines), sum(line.needs_review for line in lines))
    confirmed = sum(bool(line.decision) for line in lines)
    dropped = sum(len(visit.dropped) for visit in visits)
    note(
        f"{counts}, {confirmed:,} confirmed. Codes rejected or replaced: {dropped:,}. "
        f"Visits to review: {sum(visit.needs_review for visit in visits):,}. Wrote {wrote}."
    )


def _visits(visits: int, codes: int, to_review: int) -> str:
    return f"{many(visits, 'visit')}: {many(codes, 'code')}, {to_review:,} to review"
