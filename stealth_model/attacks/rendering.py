"""A report as a table for the terminal, and as one self-contained page."""

import re
from collections.abc import Sequence
from importlib.resources import files
from textwrap import fill

import pandas as pd
from jinja2 import Environment, StrictUndefined
from markupsafe import Markup, escape

from stealth_model.attacks.catalogue import ATTACKS
from stealth_model.attacks.measurement import AttackFinding
from stealth_model.attacks.running import Report


def text_report(report: Report, width: int = 100) -> str:
    """A table an attack, and then each one's chief finding. It never holds any of the texts."""
    sections, groups = [], report.by_attack()
    for name, findings in groups.items():
        attack, table = ATTACKS[name], _table(findings, [f.case for f in findings])
        for extra in _detail_names(findings):
            table[extra] = [_figure(finding.details.get(extra)) for finding in findings]
        if table["metric"].nunique() == 1:
            name += f" ({table.pop('metric').iloc[0]})"
        lines = [f"{name}: {attack.adversary}", table.to_string(line_width=width)]
        sections.append("\n".join([*lines, fill(f"To reduce it: {attack.remedy}", width)]))
    if len(groups) > 1:
        chiefs = _table([findings[0] for findings in groups.values()], list(groups))
        sections.append(f"Summary (higher is better for the attacker)\n{chiefs.to_string()}")
    return "\n\n".join(sections)


def html_report(report: Report, *, examples: bool = False) -> str:
    """It loads nothing and runs nothing. With `examples` it holds some of the texts, escaped."""
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    environment.filters |= {"figure": _figure, "code": _code, "detail_names": _detail_names}
    template = files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    return environment.from_string(template).render(
        settings=report.settings,
        seed=report.seed,
        sections=[(ATTACKS[name], some) for name, some in report.by_attack().items()],
        examples=examples,
    )


def _table(findings: Sequence[AttackFinding], labels: list[str]) -> pd.DataFrame:
    rows = [
        {
            "metric": finding.metric,
            "score": _figure(finding.score),
            "95% interval": f"{_figure(finding.low)}-{_figure(finding.high)}",
            "baseline": _figure(finding.baseline),
            "control": _figure(finding.control),
            "verdict": finding.verdict,
        }
        for finding in findings
    ]
    return pd.DataFrame(rows, labels)


def _detail_names(findings: Sequence[AttackFinding]) -> list[str]:
    return list(dict.fromkeys(name for finding in findings for name in finding.details))


def _figure(value: float | None) -> str:
    return "" if value is None else f"{value:z.3f}"


def _code(sentence: str) -> Markup:
    return Markup(re.sub("`(.+?)`", r"<code>\1</code>", str(escape(sentence))))
