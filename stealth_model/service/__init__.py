"""The service: senders encrypt to a server's public key, and only they can read the answers.

These names need neither torch nor the server's libraries. `stealth serve` runs the server.
"""

from stealth_model.crypto.server_keys import ServerKey, ServerPublicKey
from stealth_model.service.client import Client

__all__ = ["Client", "ServerKey", "ServerPublicKey"]
