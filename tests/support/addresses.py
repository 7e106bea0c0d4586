"""An address at which nothing answers."""

import atexit
import socket

# Bound and not listening: it refuses connections, and no other process can take its port.
_held = socket.socket()
_held.bind(("127.0.0.1", 0))
atexit.register(_held.close)

REFUSING = f"127.0.0.1:{_held.getsockname()[1]}"
