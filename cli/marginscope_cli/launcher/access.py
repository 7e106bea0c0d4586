"""Decides whether the server needs a token, and makes one where none is set."""

import ipaddress
import os
import secrets
import socket

from marginscope_backend.settings import Settings


def secured(settings: Settings, host: str, address: str) -> Settings:
    """The settings for a server that was asked to listen on `host`, and is bound to `address`."""
    is_local = ipaddress.ip_address(address).is_loopback
    own_names = [host] if is_local else [host, socket.gethostname()]
    changes = {"allowed_hosts": ",".join([settings.allowed_hosts, *own_names])}
    # A read-only token would mean nothing if no token gave more.
    needs_token = settings.read_token is not None or not (is_local or settings.allow_anonymous)
    if needs_token and settings.token is None:
        changes["token"] = _kept_token(settings)
    return settings.model_copy(update=changes)


def _kept_token(settings: Settings) -> str:
    path = settings.home / "token"
    if path.exists() and (kept := path.read_text().strip()):
        return kept
    token = secrets.token_urlsafe(32)
    with open(path, "w", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(f"{token}\n")
    return token
