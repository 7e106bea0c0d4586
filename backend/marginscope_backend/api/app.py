"""Builds the FastAPI application."""

import pkgutil
from importlib import import_module

from fastapi import FastAPI
from fastapi.middleware.gzip import GZipMiddleware

from marginscope import __version__
from marginscope_backend.api import routes
from marginscope_backend.api.errors import handle_errors
from marginscope_backend.api.guards import Guards
from marginscope_backend.api.static import serve_frontend
from marginscope_backend.api.turns import Turns
from marginscope_backend.settings import OwnerAccess, Settings
from marginscope_backend.store import Store


def create_app(store: Store | None = None, owner: OwnerAccess | None = None) -> FastAPI:
    """It connects to nothing until a request comes. The caller migrates, and runs the background loops."""
    app = FastAPI(
        title="marginscope",
        version=__version__,
        description="Submit training runs, and read their margins, norms and bounds.",
        # FastAPI's own pages load scripts from another host.
        docs_url=None,
        redoc_url=None,
        # A redirect would lose a reverse proxy's path prefix.
        redirect_slashes=False,
    )
    app.state.store = store or Store(Settings())
    app.state.owner = owner or OwnerAccess()
    # On columns of digits, level 3 takes twice as long and saves 3%.
    app.add_middleware(GZipMiddleware, compresslevel=1)
    app.add_middleware(Guards)
    app.add_middleware(Turns)
    handle_errors(app)
    for module in pkgutil.iter_modules(routes.__path__):
        app.include_router(import_module(f"{routes.__name__}.{module.name}").router, prefix="/api/v1")
    serve_frontend(app)
    return app
