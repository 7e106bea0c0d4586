"""What routes ask for."""

from typing import Annotated

from fastapi import Depends, Request

from marginscope_backend.settings import Settings
from marginscope_backend.store import Store


async def _store(request: Request) -> Store:
    return request.app.state.store


async def _settings(request: Request) -> Settings:
    return request.app.state.store.settings


StoreDep = Annotated[Store, Depends(_store)]
SettingsDep = Annotated[Settings, Depends(_settings)]
