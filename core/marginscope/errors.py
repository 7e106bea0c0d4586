"""Errors whose messages are written for users."""


class MarginscopeError(Exception):
    """Something that the user can mend. The message names the cause."""


class InputError(MarginscopeError, ValueError):
    """A value, file or model that cannot be used. `field` is its place in a spec or request, if any."""

    def __init__(self, message: str, field: tuple[str | int, ...] = ()) -> None:
        super().__init__(message)
        self.field = field


class TooLargeError(InputError):
    """An input beyond a stated limit."""


class NotFoundError(MarginscopeError, LookupError):
    """No such run, sweep, snapshot or data set."""


class ConflictError(MarginscopeError):
    """A request that the present state does not allow."""
