"""Which account holds the other end of a connection within this machine. Only Linux can tell."""

import ipaddress
import os
import socket
import struct
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import psutil

from marginscope.system.files import is_own

Address = tuple[str, int]

# From sock_diag(7).
ESTABLISHED = 1
_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST, _TCP_LISTEN = 4, 20, 1, 10
_LOOPBACK_INTERFACE, _ALL_STATES, _NO_COOKIE = 1, -1, -1
# A tunnel that dials out has no socket that would give it away.
_RELAYS = {
    *("ssh", "sshd", "sshd-session", "dbclient", "socat", "nc", "ncat", "nginx", "caddy", "haproxy"),
    *("bore", "chisel", "cloudflared", "frpc", "ngrok", "tailscaled", "pasta", "slirp4netns"),
}
_recent_callers: deque[int] = deque(maxlen=16)


class Socket(NamedTuple):
    state: int
    uid: int
    inode: int


def is_address(host: str) -> bool:
    with suppress(ValueError):
        return bool(_ip(host))
    return False


def is_loopback(host: str) -> bool:
    """Whether this name or address means the same machine wherever it is used."""
    try:
        return _ip(host).is_loopback
    except ValueError:
        return f".{host.lower().removesuffix('.')}".endswith(".localhost")


def other_end(own: Address, peer: Address) -> Socket | None:
    """The peer's socket of this very connection, while a process of this machine holds it."""
    found = _look_up(peer, own)
    return found if found and found.state != _TCP_LISTEN else None


def listener_at(address: Address) -> Socket | None:
    """The socket that takes connections to this address, which must be one of this machine's."""
    return _look_up(address, ("0.0.0.0" if _ip(address[0]).version == 4 else "::", 0))


def speaks_for_itself(caller: Socket) -> bool:
    """Whether a program of this account holds the socket, and is no proxy or tunnel for any bytes at all."""
    link = f"socket:[{caller.inode}]"
    for pid in _likely_callers():
        with suppress(OSError, psutil.Error):
            if is_own(Path(f"/proc/{pid}")) and link in (held := _sockets_of(pid)):
                if pid not in tuple(_recent_callers):
                    _recent_callers.appendleft(pid)
                return not _relays(pid, held - {link})
    return False


def _likely_callers() -> Iterator[int]:
    yield from tuple(_recent_callers)
    yield from reversed(psutil.pids())


def _sockets_of(pid: int) -> frozenset[str]:
    targets = []
    for descriptor in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            targets.append(str(descriptor.readlink()))
    return frozenset(target for target in targets if target.startswith("socket:"))


@lru_cache(maxsize=64)
def _relays(pid: int, other_sockets: frozenset[str]) -> bool:
    """Whether it is a known relay, or has taken a connection from another account or machine."""
    process = psutil.Process(pid)
    if process.name() in _RELAYS:
        return True
    # This reads the machine's whole table, so the answer is kept until the process's other sockets change.
    connections = process.net_connections("tcp") if other_sockets else []
    peers = (other_end(c.laddr, c.raddr) for c in connections if c.raddr and listener_at(c.laddr))
    return any(peer is None or peer.uid != os.geteuid() for peer in peers)


def _ip(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    address = ipaddress.ip_address(host)
    return getattr(address, "ipv4_mapped", None) or address


def _look_up(local: Address, remote: Address) -> Socket | None:
    """One row of the table in /proc/net/tcp and tcp6, at a cost that does not grow with that table."""
    if sys.platform != "linux":
        return None
    try:
        here, there = _ip(local[0]), _ip(remote[0])
        family = socket.AF_INET if here.version == 4 else socket.AF_INET6
        query = struct.pack("=BBxxi", family, socket.IPPROTO_TCP, _ALL_STATES)
        query += struct.pack("!HH16s16s", local[1], remote[1], here.packed, there.packed)
        query += struct.pack("=Iq", _LOOPBACK_INTERFACE, _NO_COOKIE)
        with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel:
            kernel.send(struct.pack("=IHH8x", 16 + len(query), _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST) + query)
            kind, *row = struct.unpack_from("=4xH11xB62xII", kernel.recv(4096))
    except (OSError, ValueError, struct.error):
        return None
    found = Socket(*row)
    # A socket that is closed, or not yet accepted, has no inode, and can read as root's.
    return found if kind == _SOCK_DIAG_BY_FAMILY and found.inode else None
