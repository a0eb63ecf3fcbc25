"""A visit's codes as FHIR R4 `Condition` resources. None holds a word of the note."""

import json
import uuid
from collections.abc import Iterable
from typing import Any

from stealth_model.coding.filing import Filing, Place
from stealth_model.coding.worklist import Line, Visit
from stealth_model.data.sender_table import Columns

_ICD_10_CM = "http://hl7.org/fhir/sid/icd-10-cm"
_TERMINOLOGY = "http://terminology.hl7.org/CodeSystem"
_NAMESPACE = uuid.UUID("6f1d3c0e-58a4-4b7e-9d52-0c7a1e94b3d6")
# "refuted" would say that the patient was found not to have it, which a coder does not decide.
_WITHDRAWN = "entered-in-error"
_BY_STRENGTH = (_WITHDRAWN, "unconfirmed", "confirmed")


def conditions(columns: Columns, visits: Iterable[Visit], filing: Filing, release: str) -> bytes:
    """One on each line. Notes of one encounter that share a code share its Condition."""
    filing = filing.for_fhir(columns)
    made: dict[str, tuple[int, bytes]] = {}
    for number, visit in enumerate(visits, start=1):
        if not visit.lines:
            continue
        place = filing.place(visit.cells, number)
        own_id = visit.cells.get(columns.id, "") if columns.id else ""
        occasion = [place.encounter] if place.encounter else [str(place.day), own_id]
        stated = [(line, _status(line)) for line in visit.standing.values()]
        for line, status in [*stated, *((Line.of(code), _WITHDRAWN) for code in visit.dropped)]:
            # Neither the row's place nor the decision is in the id, so a second import updates.
            name = json.dumps([filing.patient_system, place.patient, *occasion, line.code])
            id, strength = str(uuid.uuid5(_NAMESPACE, name)), _BY_STRENGTH.index(status)
            if id not in made or strength > made[id][0]:
                resource = _condition(id, line, status, place, filing, release)
                made[id] = strength, json.dumps(resource, separators=(",", ":")).encode() + b"\n"
    return b"".join(line for _, line in made.values())


def _status(line: Line) -> str:
    return "confirmed" if line.decision else "unconfirmed"


def _condition(
    id: str, line: Line, status: str, place: Place, filing: Filing, release: str
) -> dict[str, Any]:
    def reference(kind: str, value: str, system: str | None) -> dict[str, Any]:
        # An MRN that was taken for a resource's id could be another patient's id.
        if filing.resource_ids:
            return {"reference": f"{kind}/{value}"}
        identifier = {"system": system, "value": value} if system else {"value": value}
        return {"type": kind, "identifier": identifier}

    code = {"system": _ICD_10_CM, "version": release, "code": line.code}
    resource: dict[str, Any] = {
        "resourceType": "Condition",
        "id": id,
        "identifier": [{"system": "urn:ietf:rfc:3986", "value": f"urn:uuid:{id}"}],
        "verificationStatus": _concept("condition-ver-status", status),
        "category": [_concept("condition-category", "encounter-diagnosis")],
        "code": {"coding": [code | {"display": line.description}], "text": line.description},
        "subject": reference("Patient", place.patient, filing.patient_system),
    }
    if place.encounter:
        resource["encounter"] = reference("Encounter", place.encounter, filing.encounter_system)
    if place.day:
        resource["recordedDate"] = place.day.isoformat()
    if status == "unconfirmed" and line.proposed:
        doubt = " It needs review." if line.proposed.review else ""
        remark = f"Proposed by STEALTH, with a confidence of {line.proposed.confidence}.{doubt}"
        resource["note"] = [{"text": remark}]
    return resource


def _concept(system: str, code: str) -> dict[str, Any]:
    return {"coding": [{"system": f"{_TERMINOLOGY}/{system}", "code": code}]}
