"""The command line that systemd would start a service with, once its variables are filled in."""

import posixpath
import re
import shlex
from collections.abc import Iterator

from exporter.host import services
from exporter.host.root import Root
from exporter.host.system import assignments

_DROP_IN_DIRECTORIES = ("/lib/systemd/system", "/usr/lib/systemd/system", "/run/systemd/system", "/etc/systemd/system")
_WHOLE_WORD = re.compile(r"\$(\w+)")
_IN_BRACES = re.compile(r"\$\{(\w+)\}")


def arguments(root: Root, unit: str) -> list[str]:
    """Return the words after the program. They can hold a password, so they must never become a fact."""
    words = services.command(root, unit)[1:]
    if not any("$" in word for word in words):
        return words
    variables = _environment(root, unit)
    expanded = []
    for word in words:
        if whole := _WHOLE_WORD.fullmatch(word):
            expanded += _split(variables.get(whole[1], ""))
        else:
            expanded.append(_IN_BRACES.sub(lambda name: variables.get(name[1], ""), word))
    return expanded


def option(words: list[str], *names: str) -> list[str]:
    """Return each value that is given to an option, as `--name value` or `--name=value`."""
    values = []
    for word, following in zip(words, [*words[1:], ""], strict=False):
        name, equals, value = word.partition("=")
        if name in names:
            values.append(value if equals else following)
    return values


def _environment(root: Root, unit: str) -> dict[str, str]:
    """An EnvironmentFile outranks an Environment line, and an empty value clears the earlier ones of its kind."""
    settings: dict[str, list[str]] = {"Environment": [], "EnvironmentFile": []}
    for name, value in _settings(root, unit):
        if name in settings:
            settings[name] = [*settings[name], value] if value else []
    variables = assignments("\n".join(word for line in settings["Environment"] for word in _split(line)))
    for path in settings["EnvironmentFile"]:
        variables |= assignments(root.text(path.removeprefix("-")).replace("\\\n", " "))
    return variables


def _settings(root: Root, unit: str) -> Iterator[tuple[str, str]]:
    paths = [path for directory in _DROP_IN_DIRECTORIES for path in root.glob(f"{directory}/{unit}.d/*.conf")]
    drop_ins = {posixpath.basename(path): path for path in paths}
    for path in filter(None, [services.unit_file(root, unit), *(drop_ins[name] for name in sorted(drop_ins))]):
        for line in root.text(path).replace("\\\n", " ").splitlines():
            name, _, value = line.partition("=")
            yield name.strip(), value.strip()


def _split(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError:
        return text.split()
