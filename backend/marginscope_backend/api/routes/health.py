from typing import Literal

from fastapi import APIRouter
from pydantic import BaseModel
from sqlalchemy import select

from marginscope import __version__
from marginscope_backend.api.deps import StoreDep
from marginscope_backend.store.tables.runs import runs

router = APIRouter(tags=["server"])


class Health(BaseModel):
    status: Literal["ok"]
    version: str


@router.get("/health")
def health(store: StoreDep) -> Health:
    """200 once requests can be served, and 503 while the database is away."""
    with store.read() as connection:
        connection.execute(select(runs.c.number).limit(1))
    return Health(status="ok", version=__version__)
