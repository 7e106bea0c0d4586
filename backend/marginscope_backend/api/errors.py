"""Turns errors into responses that name their cause."""

import json
import logging
from collections.abc import Sequence
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError

from marginscope.errors import ConflictError, InputError, NotFoundError, TooLargeError
from marginscope_backend.store.database import UNAVAILABLE, cause_of

log = logging.getLogger(__name__)

_STATUS_OF = {NotFoundError: 404, ConflictError: 409, TooLargeError: 413}


def error_response(status: int, detail: Any, headers: dict[str, str] | None = None) -> Response:
    # ASCII escapes carry any text back, a lone surrogate included.
    return Response(json.dumps({"detail": detail}), status, headers, media_type="application/json")


def handle_errors(app: FastAPI) -> None:
    app.add_exception_handler(RequestValidationError, _invalid_request)
    app.add_exception_handler(InputError, _invalid_input)
    for kind in _STATUS_OF:
        app.add_exception_handler(kind, _refused)
    for failure in UNAVAILABLE:
        app.add_exception_handler(failure, _database_away)


def _unprocessable(problems: Sequence[Any]) -> Response:
    # The input is not echoed: it may be huge, or NaN.
    return error_response(
        422, [{key: problem[key] for key in ("loc", "msg", "type")} for problem in problems]
    )


def _invalid_request(_: Request, error: Exception) -> Response:
    assert isinstance(error, RequestValidationError)
    return _unprocessable(error.errors())


def _invalid_input(request: Request, error: Exception) -> Response:
    assert isinstance(error, InputError)
    placed = error.field[:1] in (("body",), ("query",), ("header",), ("path",))
    place = () if placed else ("query" if request.method == "GET" else "body",)
    return _unprocessable([{"loc": [*place, *error.field], "msg": str(error), "type": "value_error"}])


def _refused(_: Request, error: Exception) -> Response:
    return error_response(next(s for kind, s in _STATUS_OF.items() if isinstance(error, kind)), str(error))


def _database_away(_: Request, error: Exception) -> Response:
    log.warning("The database is unavailable: %s", cause_of(error))
    detail = "The database is unavailable. Try again shortly; the server's log has the cause."
    return error_response(503, detail, {"Retry-After": "2"})
