"""Talking to a server: the REST client, and the messages of a tracker."""

from marginscope.client.client import Client
from marginscope.client.http import AccessError, Connection, ServerError

__all__ = ["AccessError", "Client", "Connection", "ServerError"]
