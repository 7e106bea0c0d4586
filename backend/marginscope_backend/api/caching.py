"""Tells a client that has an answer to keep it."""

import hashlib
import uuid

from fastapi import HTTPException, Request

# Another start may be another release, or a database that was restored from a backup.
_STARTED = uuid.uuid4()


def headers_unless_held(request: Request, state: object) -> dict[str, str]:
    """For an answer that follows from its address and `state`. Raises a 304 if the client holds it."""
    text = repr((_STARTED, request.scope["path"], request.scope["query_string"], state))
    tag = f'W/"{hashlib.sha256(text.encode()).hexdigest()[:32]}"'
    headers = {"ETag": tag, "Cache-Control": "private, no-cache"}
    if request.headers.get("If-None-Match") == tag:
        raise HTTPException(304, headers=headers)
    return headers
