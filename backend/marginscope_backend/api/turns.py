"""Lets the API's reads take turns, in the order of their arrival.

Threads share one interpreter. Twenty at once finish no sooner, and some lose the race for its locks often.
"""

import asyncio

from anyio.lowlevel import RunVar
from starlette.types import ASGIApp, Receive, Scope, Send

_AT_ONCE = 3
# A slower request goes on beside the others, so that it holds up nobody.
_TURN_SECONDS = 0.1

_turns = RunVar[asyncio.Semaphore]("turns")


class Turns:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") != "GET" or not scope["path"].startswith("/api/"):
            return await self._app(scope, receive, send)
        if (turns := _turns.get(None)) is None:
            _turns.set(turns := asyncio.Semaphore(_AT_ONCE))
        await turns.acquire()
        loop = asyncio.get_running_loop()
        turn = loop.create_future()  # it ends once, whichever comes first
        turn.add_done_callback(lambda _: turns.release())
        loop.call_later(_TURN_SECONDS, turn.cancel)
        try:
            return await self._app(scope, receive, send)
        finally:
            turn.cancel()
