"""Whether a request came through a proxy, and from which machine."""

import ipaddress
import re
from collections.abc import Iterable, Sequence
from urllib.parse import urlsplit

from starlette.requests import Request

from stealth_model.errors import UsageError
from stealth_model.service.audit import Entry

Network = ipaddress.IPv4Network | ipaddress.IPv6Network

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


def networks(proxies: Iterable[str]) -> list[Network]:
    try:
        return [ipaddress.ip_network(proxy) for proxy in proxies]
    except ValueError:
        raise UsageError(
            "`proxy` is not an IP address or network. Give one such as 127.0.0.1 or 10.0.0.0/8."
        ) from None


def origin(request: Request, proxies: Sequence[Network]) -> Entry:
    """Each proxy adds its peer to `X-Forwarded-For`, which is believed only from `proxies`."""
    peer = request.scope["client"][0] if request.client else "0.0.0.0"  # it may have left
    entry = Entry(address=peer)
    for hop in reversed(",".join(request.headers.getlist("x-forwarded-for")).split(",")):
        try:
            claimed = str(ipaddress.ip_address(hop.strip().partition("%")[0]))  # a zone is any text
        except ValueError:
            break
        if not any(ipaddress.ip_address(entry.address) in network for network in proxies):
            entry.unverified_address = claimed
            break
        entry.address, entry.proxy = claimed, peer
    return entry
