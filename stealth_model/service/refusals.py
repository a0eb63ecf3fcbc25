"""Every reason for which a server refuses a whole request.

A refusal travels in the clear, so its words are fixed. A sender shows its own copy of them, and
never what came over the network.
"""

from stealth_model.errors import StealthError

REFUSALS = {
    "malformed": (400, "The request is damaged, or does not follow the protocol. Check any proxy."),
    "unknown_version": (400, "The server speaks another version of the protocol. Upgrade STEALTH."),
    "unknown_key": (
        400,
        "The server does not hold the pinned key, and could read nothing. "
        "Check the address, or ask its operator for the current public key.",
    ),
    "unauthorized": (
        401,
        "The token is missing, wrong, expired or revoked. Ask the server's operator for one.",
    ),
    "forwarded": (
        403,
        "A server without tokens answers only its own machine, and not through a proxy. "
        "Use the address that it printed, or ask its operator to start it with tokens.",
    ),
    "too_slow": (408, "The request took too long to arrive. Send it again."),
    "too_large": (413, "The request has more bytes than the server takes. Send less at a time."),
    "too_many_messages": (
        413,
        "The request has more messages than the server takes. Send fewer at a time.",
    ),
    "unsupported": (422, "The server does not offer these settings. See its description."),
    "rate_limited": (429, "This sender is over its rate. Wait, or ask the operator for more."),
    "failed": (500, "The server failed on this request. Send it again, or tell its operator."),
    "queue_full": (503, "The server's queue is full. Wait, or add a replica."),
    "not_ready": (503, "The server is starting or stopping. Wait for it."),
}
"""Each name, with its HTTP status and its words."""

CHALLENGE = 'Stealth-Token realm="stealth"'
"""A 401's `WWW-Authenticate`. It is not `Bearer`, since a token must never go in a header."""


class Refusal(StealthError):
    def __init__(self, name: str, retry_after: int | None = None) -> None:
        """`retry_after` is in seconds, and is given where waiting will help."""
        self.name, self.retry_after = name, retry_after
        self.status, words = REFUSALS[name]
        super().__init__(words)


class OpenedRefusal(Refusal):
    """That of a request which was opened far enough to show who sent it."""

    def __init__(self, name: str, token: str, messages: int) -> None:
        super().__init__(name)
        self.token, self.messages = token, messages
