"""An attack's cases, as recorded and as rerun, each with its twin under the defence."""

import time
from collections import Counter
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

import streamlit as st

from pages.common import engine, layout, recorded
from pages.common.jobs import Job, Report
from pages.common.recorded import Recorded
from stealth_model.attacks import Attack, Settings

if TYPE_CHECKING:
    from stealth_model.attacks import AuditSample
    from stealth_model.encoder import Encoder
    from stealth_model.retrieval import Index

Row = dict[str, Any]

LIVE_MODEL, LIVE_TEXTS, DECODER_TEXTS = "full", 1000, 520


@dataclass(frozen=True)
class Case:
    exposed: Row
    defended: Row | None
    run: Recorded
    is_live: bool = False

    @property
    def can_rerun(self) -> bool:
        return self.run.content["settings"]["model"] == LIVE_MODEL

    def credit(self, shown: Row) -> None:
        settings = self.run.content["settings"]
        source = settings["data"] if self.is_live else f"`{settings['data']}`"
        scored = (
            f"Scored on {shown['targets']:,} targets, from a sample of {settings['texts']:,} "
            f"texts of {source}."
        )
        if self.is_live:
            took = f"{settings['seconds']:.1f} s"
            recorded.live(f"A smaller attacker than the recorded one, in {took}. {scored}")
        else:
            self.run.credit(scored)


def cases(attack: Attack) -> dict[str, Case]:
    """By a name that is the same in every run. A live case takes the place of the recorded one."""
    found: dict[str, Case] = {}
    for run in recorded.load_all("attacks"):
        found |= _cases(attack, run, is_live=False)
    if job := st.session_state.get("attack_runs", {}).get(attack.name):
        with layout.plain_errors():
            found |= _cases(attack, job.watch(), is_live=True)
    return found


def rerun(attack: Attack) -> None:
    runs = st.session_state.setdefault("attack_runs", {})
    if attack.name not in runs or runs[attack.name].done:
        runs[attack.name] = Job("Drawing the targets", partial(_attack, engine.started(), attack))


def _cases(attack: Attack, run: Recorded, is_live: bool) -> dict[str, Case]:
    rows = [row for row in run.content["rows"] if row["attack"] == attack.name]
    twins = {(row["case"], row["metric"]): row for row in rows if row["defence"]}
    exposed = [row for row in rows if not row["defence"]]
    metrics = Counter(row["case"] for row in exposed)

    def name(row: Row) -> str:
        case = row["case"].replace(f"among {run.content['settings']['texts']:,}", "among all")
        return f"{case}: {row['metric']}" if metrics[row["case"]] > 1 else case

    return {
        name(row): Case(row, twins.get((row.get("defended_case"), row["metric"])), run, is_live)
        for row in exposed
    }


def _attack(shared: engine.Engine, attack: Attack, report: Report) -> Recorded:
    index = shared.opening(LIVE_MODEL).result().index
    engine.load_library("stealth_model.attacks.running")
    from stealth_model.attacks import run_attacks

    sample = _targets(index, shared.encoder(LIVE_MODEL, exact=True))
    report("Attacking", 0.3)
    started = time.perf_counter()
    settings = Settings.quick(decoder_texts=DECODER_TEXTS, bits=Settings().bits)
    content = run_attacks(sample, [attack.name], settings).to_dict(examples=True)
    content["settings"] |= {"seconds": time.perf_counter() - started, "data": engine.name_of(index)}
    return Recorded(content)


@lru_cache(maxsize=1)
def _targets(index: "Index", encoder: "Encoder") -> "AuditSample":
    from stealth_model.attacks import AuditSample

    texts = [record.text for record in index]
    return AuditSample(texts, encoder, vectors=index.vectors(), limit=LIVE_TEXTS)
