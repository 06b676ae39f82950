"""Calls into NVML past the binding, for the structures that are read at every collection.

The binding's structures run Python code at each access to a member, which costs several times as much as the call.
The layouts here are still the binding's.
"""

import ctypes
from collections.abc import Callable, Iterable
from functools import cache
from operator import attrgetter
from typing import Any, Literal

import pynvml as nvml


def call(function: str, *arguments: object) -> None:
    """Raise NVMLError as the binding would."""
    entry = getattr(nvml.nvmlLib, function, None)
    if code := entry(*arguments) if entry else nvml.NVML_ERROR_FUNCTION_NOT_FOUND:
        raise nvml.NVMLError(code)


@cache
def plain(kind: Any) -> Any:
    """Return a structure with the same layout as one of the binding's, and without its Python code."""
    return type(kind.__name__, (ctypes.Structure,), {"_fields_": kind._fields_})


def column(array: Any, member: str, kind: Literal["I", "Q", "d"]) -> "memoryview[Any]":
    """Return a live view of one member in each structure of an array. `kind` is its type, as `struct` spells it."""
    structure, words = array._type_, memoryview(array).cast("B").cast(kind)
    return words[getattr(structure, member).offset // words.itemsize :: ctypes.sizeof(structure) // words.itemsize]


def reader(function: str, kind: Any, members: Iterable[str], version: int | None = None) -> Callable[[Any], Any]:
    """Return a function that has NVML fill a structure for a GPU, and picks these members from it."""
    structure, pick = plain(kind), attrgetter(*members)
    first_members = () if version is None else (version,)

    def read(handle: Any) -> Any:
        result = structure(*first_members)
        call(function, handle, ctypes.byref(result))
        return pick(result)

    return read
