"""The service: senders encrypt to a server's public key, and only they can read the answers."""
