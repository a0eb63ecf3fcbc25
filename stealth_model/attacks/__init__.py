"""A leakage audit: what each kind of adversary gets from your own texts. See docs/using/audit.md.

    report = run_attacks(AuditSample(texts), ["inversion"], Settings.quick())

Names load on first use, so auditing envelopes never imports torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from stealth_model.attacks.catalogue import ATTACKS, Attack
from stealth_model.attacks.envelopes import EnvelopeAudit, audit_envelopes

if TYPE_CHECKING:
    from stealth_model.attacks.measurement import AttackFinding
    from stealth_model.attacks.rendering import html_report, text_report
    from stealth_model.attacks.running import Report, run_attacks
    from stealth_model.attacks.sample import AuditSample
    from stealth_model.attacks.settings import Settings

__all__ = [
    "ATTACKS",
    "Attack",
    "AttackFinding",
    "AuditSample",
    "EnvelopeAudit",
    "Report",
    "Settings",
    "audit_envelopes",
    "html_report",
    "run_attacks",
    "text_report",
]

_HOMES = {
    "AttackFinding": "measurement",
    "Report": "running",
    "AuditSample": "sample",
    "Settings": "settings",
    "html_report": "rendering",
    "run_attacks": "running",
    "text_report": "rendering",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
