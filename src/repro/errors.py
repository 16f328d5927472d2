"""The exception that the command line prints as one message, without a traceback."""

from collections.abc import Iterator
from contextlib import contextmanager


class ReproError(ValueError):
    """An error that the user can fix. The message names the cause and, for a file, its path and line."""


@contextmanager
def convert_errors(source: str) -> Iterator[None]:
    """Convert a `ValueError` from a parser or from pydantic to a one-line `ReproError` that starts with `source`."""
    from pydantic import ValidationError

    try:
        yield
    except ValidationError as error:
        messages = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}".lstrip(": ") for each in error.errors())
        raise ReproError(f"{source}: {'; '.join(messages)}") from None
    except ValueError as error:
        raise ReproError(f"{source}: {error}") from None
