"""Keeps released import paths and names working after the code behind them has moved.

Our own code uses only the new names: mypy does not see these, and so reports any use of one.
"""

import importlib
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

# A released module, or "module:name", and where it is now. A module that moved needs no row for the names that it kept.
MOVED: dict[str, str] = {}


def install() -> None:
    """Make Python's import system consult the table."""
    sys.meta_path.insert(0, _Finder())


class _Finder:
    def __init__(self) -> None:
        self._lost_names: dict[str, dict[str, str]] = {}  # by the module's present path
        for old, new in MOVED.items():
            module, _, name = old.partition(":")
            if name:
                self._lost_names.setdefault(MOVED.get(module, module), {})[name] = new

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        loader: Any
        if name in MOVED:
            loader = _MovedModuleLoader()
            return ModuleSpec(name, loader)
        if name in self._lost_names and (spec := PathFinder.find_spec(name, path, target)):
            loader = _LostNamesLoader(spec.loader, self._lost_names[name])
            spec.loader = loader
            return spec
        return None


class _MovedModuleLoader:
    """Answers an import of an old path with the very module at the new path."""

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, placeholder: ModuleType) -> None:
        sys.modules[placeholder.__name__] = importlib.import_module(MOVED[placeholder.__name__])


class _LostNamesLoader:
    """Loads a module as usual, and then has it look up on demand the names that it no longer defines."""

    def __init__(self, loader: Any, names: dict[str, str]) -> None:
        self._loader = loader
        self._names = names

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        def look_up(name: str) -> Any:
            if name == "__all__":  # for `from module import *`
                return [each for each in (*vars(module), *self._names) if not each.startswith("_")]
            if name not in self._names:
                raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
            home, _, new_name = self._names[name].partition(":")
            return getattr(importlib.import_module(home), new_name)

        self._loader.exec_module(module)
        vars(module)["__getattr__"] = look_up
