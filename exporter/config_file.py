"""Read a YAML file that a person wrote, and say plainly what is wrong with it. No message quotes the file's values."""

import codecs
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import TypeVar

from exporter import duration

T = TypeVar("T")

MAX_SIZE = 1 << 20
_KINDS: Mapping[type, str] = {
    str: "text",
    int: "a whole number",
    bool: "true or false",
    list: "a list",
    dict: "a mapping",
}


class ConfigError(ValueError):
    pass


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_SIZE + 1)
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None
    if len(data) > MAX_SIZE:
        raise ConfigError(f"{path} is larger than {MAX_SIZE >> 20} MiB")
    try:
        return data.decode("utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{path}, line {line}: not UTF-8 text; save the file as UTF-8") from None


def load_yaml(path: Path) -> object:
    """The file's one document; None if it is empty."""
    import yaml  # only a process that has a config file pays for it

    from exporter import yaml_loader

    text = read_text(path)
    try:
        return yaml.load(text, yaml_loader.Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        kind = "" if isinstance(error, yaml_loader.RefusedError) else "not valid YAML: "
        raise ConfigError(f"{path}{line}: {kind}{error.problem}") from None
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise ConfigError(f"{path}: not valid YAML ({type(error).__name__})") from None


class Section:
    """A mapping in a config file, which may hold only the given keys. Keys match in any letter case."""

    def __init__(self, where: str, data: object, keys: Collection[str]) -> None:
        if data is not None and not isinstance(data, dict):
            raise ConfigError(f"{where}: expected a mapping with the keys {', '.join(keys)}")
        self._where = where
        self._data = {str(key).lower(): value for key, value in (data or {}).items() if value is not None}
        if unknown := sorted({str(key).lower() for key in data or {}} - {key.lower() for key in keys}):
            raise ConfigError(f"{where}: unknown key {unknown[0][:60]!r}; expected one of {', '.join(keys)}")
        spellings: dict[str, object] = {}
        for key in data or {}:
            if (first := spellings.setdefault(str(key).lower(), key)) != key:
                raise ConfigError(f"{where}: {first!r} and {key!r} are the same key; keep one of them")

    def __contains__(self, key: str) -> bool:
        return key.lower() in self._data

    def __bool__(self) -> bool:
        return bool(self._data)

    def get(self, key: str, default: T) -> T:
        """The value, which must have the type of `default`."""
        value = self._data.get(key.lower(), default)
        if type(default) is int and isinstance(value, str) and re.fullmatch(r"0[0-9]{1,18}", value):
            value = int(value)  # the loader leaves a number with a leading zero as it was typed
        if type(value) is not type(default):
            raise self.error(key, f"expected {_KINDS[type(default)]}")
        return value

    def texts(self, key: str) -> list[str]:
        values: list[object] = self.get(key, [])
        if not all(isinstance(value, str) for value in values):
            raise self.error(key, "expected a list of texts")
        return [str(value) for value in values]

    def choice(self, key: str, choices: Collection[str], default: str = "") -> str:
        given = (self.get(key, default) or default).lower()
        if match := next((choice for choice in choices if choice.lower() == given), None):
            return match
        raise self.error(key, f"expected one of {', '.join(choices)}")

    def duration(self, key: str, default: float) -> float:
        value = self._data.get(key.lower())
        try:
            return default if value is None else duration.parse(str(value) if isinstance(value, str | int) else "?")
        except ValueError as error:
            raise self.error(key, str(error)) from None

    def section(self, key: str, keys: Collection[str]) -> "Section":
        return Section(f"{self._where}: {key}", self._data.get(key.lower()), keys)

    def error(self, key: str, problem: str) -> ConfigError:
        return ConfigError(f"{self._where}: {key}: {problem}")
