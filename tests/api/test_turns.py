"""Reads take turns, and none can keep the others out."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from marginscope_backend.api import turns


def run_alone(coroutine):
    """After a browser test, Playwright's loop runs in the main thread."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(asyncio.run, coroutine).result()


def request(app, name, method="GET"):
    return asyncio.create_task(app({"method": method, "path": f"/api/{name}"}, None, None))


def test_reads_enter_in_order_as_others_end_or_fail_and_writes_at_once(monkeypatch):
    monkeypatch.setattr(turns, "_TURN_SECONDS", 3600)

    async def scenario():
        entered, ends = asyncio.Queue(), {name: asyncio.Future() for name in "abcdefw"}

        async def route(scope, *_):
            entered.put_nowait(name := scope["path"][-1])
            await ends[name]

        app = turns.Turns(route)
        tasks = [*(request(app, name) for name in "abcdef"), request(app, "w", "POST")]
        assert [await entered.get() for _ in range(4)] == list("abcw")
        ends["b"].set_result(None)
        assert await entered.get() == "d" and entered.empty()
        ends["a"].set_exception(ValueError())
        assert await entered.get() == "e" and entered.empty()
        tasks[2].cancel()
        assert await entered.get() == "f"
        assert isinstance(tasks[0].exception(), ValueError)

    run_alone(asyncio.wait_for(scenario(), 60))


def test_reads_that_hang_give_up_their_turns():
    async def scenario():
        everyone = asyncio.Barrier(7)
        app = turns.Turns(lambda *_: everyone.wait())
        return await asyncio.gather(*(request(app, name) for name in range(7)))

    assert sorted(run_alone(asyncio.wait_for(scenario(), 60))) == list(range(7))
