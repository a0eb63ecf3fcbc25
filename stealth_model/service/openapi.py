"""The HTTP interface as an OpenAPI document."""

from typing import Any

from stealth_model import __version__
from stealth_model.service.protocol import MEDIA_TYPE, PATH
from stealth_model.service.refusals import CHALLENGE, REFUSALS

_UNAVAILABLE = {"/readyz": ["queue_full", "not_ready"], "/v1/info": ["not_ready"]}


def document(summaries: dict[str, str]) -> dict[str, Any]:
    """`summaries` has the paths that are only read."""
    paths: dict[str, Any] = {PATH: {"post": _answers()}}
    for path, summary in summaries.items():
        media_type = "text/plain" if path == "/metrics" else "application/json"
        responses = {"200": {"description": summary, "content": {media_type: {}}}}
        if path in _UNAVAILABLE:
            responses["503"] = _refused(_UNAVAILABLE[path])
        paths[path] = {"get": {"summary": summary, "responses": responses}}
    about = "Bodies are sealed as docs/service/protocol.md says. A token is sealed in with them."
    return {
        "openapi": "3.1.0",
        "info": {"title": "STEALTH", "version": __version__, "description": about},
        "paths": paths,
    }


def _answers() -> dict[str, Any]:
    responses = {"200": {"description": "The sealed reply.", "content": {MEDIA_TYPE: {}}}}
    for status in sorted({status for status, _ in REFUSALS.values()}):
        names = [name for name, (its, _) in REFUSALS.items() if its == status]
        responses[str(status)] = _refused(names)
    return {
        "summary": "Answer a sealed request.",
        "requestBody": {"required": True, "content": {MEDIA_TYPE: {}}},
        "responses": responses,
    }


def _refused(names: list[str]) -> dict[str, Any]:
    properties = {"error": {"enum": names}, "message": {"type": "string"}}
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    response: dict[str, Any] = {
        "description": "\n\n".join(f"`{name}`: {REFUSALS[name][1]}" for name in names),
        "content": {"application/json": {"schema": schema}},
    }
    if REFUSALS[names[0]][0] in (429, 503):
        wait = {"description": "The seconds to wait.", "schema": {"type": "integer"}}
        response["headers"] = {"Retry-After": wait}
    elif "unauthorized" in names:
        how = "The token goes inside the sealed request, and never in a header."
        challenge = {"description": how, "schema": {"const": CHALLENGE}}
        response["headers"] = {"WWW-Authenticate": challenge}
    return response
