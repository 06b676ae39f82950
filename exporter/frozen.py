"""`@frozen` is `@dataclass(frozen=True)`, at half the cost of defining the class.

Python compiles each method of each dataclass anew at every start. `doctor` and `plan` load about two hundred of these
classes, and that took a third of their time. Here all classes share the code that compares, hashes and prints them.
"""

from dataclasses import dataclass, field, fields
from operator import attrgetter
from typing import Any, TypeVar, dataclass_transform

T = TypeVar("T")


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def frozen(kind: type[T]) -> type[T]:
    """Make a frozen dataclass. Every field takes part in comparisons."""
    kind.__doc__ = kind.__doc__ or kind.__name__  # Without a docstring, dataclass builds one from the signature.
    made: Any = dataclass(frozen=True, eq=False, repr=False)(kind)
    values = attrgetter("__class__", *(each.name for each in fields(made)))

    def is_equal(self: object, other: object) -> Any:
        return values(self) == values(other) if type(other) is type(self) else NotImplemented

    def hash_of(self: object) -> int:
        return hash(values(self))

    made.__eq__, made.__hash__, made.__repr__ = is_equal, hash_of, _shown
    return kind


def _shown(self: Any) -> str:
    values = ", ".join(f"{each.name}={getattr(self, each.name)!r}" for each in fields(self))
    return f"{type(self).__qualname__}({values})"
