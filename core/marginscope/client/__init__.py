"""Talking to a server: the REST client, and the tracker for a user's own loop."""

from marginscope.client.http import AccessError, Connection, ServerError

__all__ = ["AccessError", "Connection", "ServerError"]
