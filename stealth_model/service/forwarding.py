"""Whether a request came through a proxy, which could have brought it from any machine."""

import ipaddress
import re
from urllib.parse import urlsplit

from starlette.requests import Request

_PROXY_HEADER = re.compile(r"via|cdn-loop|x-envoy-.*|.*(forwarded|(real|client|connecting)-ip).*")


def is_forwarded(request: Request) -> bool:
    """A proxy that adds no header still shows if it keeps the sender's `Host`, or uses HTTP/1.0."""
    if request.scope["http_version"] == "1.0" or any(map(_PROXY_HEADER.fullmatch, request.headers)):
        return True
    try:
        asked = urlsplit(f"//{request.headers.get('host', '')}")
        port = asked.port or (443 if request.scope["scheme"] == "https" else 80)
        host = asked.hostname or ""
        is_local = host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return True
    return not is_local or port != request.scope["server"][1]
