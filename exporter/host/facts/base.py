"""A fact that could not be read, and the ways to ask for one."""

import traceback
from collections.abc import Callable
from typing import TypeVar

from exporter.frozen import frozen
from exporter.host.root import UnreadableError

T = TypeVar("T")


@frozen
class Unknown:
    reason: str


def attempt(read: Callable[[], T]) -> T | Unknown:
    try:
        return read()
    except UnreadableError as error:
        return Unknown(str(error))
    except Exception as error:  # a reader's defect must not cost the other facts; its message could quote a secret
        place = traceback.extract_tb(error.__traceback__)[-1]
        return Unknown(f"{place.name} crashed at line {place.lineno} ({type(error).__name__}); please report this")


def known(fact: T | Unknown) -> T:
    """The fact, or `UnreadableError` with the reason, which turns the asking check's verdict into `unknown`."""
    if isinstance(fact, Unknown):
        raise UnreadableError(fact.reason)
    return fact


def maybe(fact: T | Unknown) -> T | None:
    """The fact, for a caller that can do without it."""
    return None if isinstance(fact, Unknown) else fact
