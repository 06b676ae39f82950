"""GRUB's menu, and the entry in it that the variable `default` names."""

import re
from collections.abc import Sequence

from exporter.frozen import frozen
from exporter.host.grub.script import Script
from exporter.host.root import UnreadableError

# Stands for text that is known only at boot. GRUB's strings cannot hold this character, and whatever is made from such
# a value holds it too.
UNKNOWN = "\0"

_OPTIONS_WITH_A_VALUE = ("--class", "--hotkey", "--id", "--source", "--users")
_STEP = re.compile(r"((?:[^>]|>>)*+)>?(.*)", re.DOTALL)
_NUMBER = re.compile(r"\s*(?:0x(?P<hex>[0-9a-fA-F]+)|(?P<octal>0[0-7]+)|(?!0x)(?P<decimal>[0-9]+))", re.ASCII)
_BASES = {"hex": 16, "octal": 8, "decimal": 10}
_MAX_DIGITS = 30


@frozen
class Entry:
    place: str
    arguments: tuple[str, ...]  # the title, and any further words, which the body reads as $2 and so on
    id: str
    body: Script
    is_submenu: bool = False
    certain: bool = True  # false if only the boot will show whether it is in the menu

    @property
    def title(self) -> str:
        return self.arguments[0]


def entry(place: str, words: Sequence[str], body: Script, *, is_submenu: bool) -> Entry | None:
    """Return the entry that the words after `menuentry` or `submenu` define, or None if GRUB would reject them."""
    arguments = []
    options = {}
    remaining = iter(words)
    for word in remaining:
        name, equals, value = word.partition("=")
        if name in _OPTIONS_WITH_A_VALUE:
            options[name] = value if equals else next(remaining, "")
        elif word != "--unrestricted":
            arguments.append(word)
    if "--source" in options:
        raise UnreadableError(f"the entry at {place} uses --source, which is not supported")
    if not arguments or not body:
        return None
    return Entry(place, tuple(arguments), options.get("--id", arguments[0]), body, is_submenu)


def split_default(default: str) -> tuple[str, str]:
    """Split "submenu>entry" into the part for this menu and the rest. A doubled ">" is part of a title."""
    match = _STEP.fullmatch(default)
    assert match  # it can match nothing
    return match[1].replace(">>", ">"), match[2]


def select(menu: Sequence[Entry], default: str, *, red_hat: bool) -> Entry:
    """Return the default entry of a menu that is not empty. Like GRUB, take the first one if `default` names none.

    GRUB takes anything that begins with a digit for a position, so "1> 2" and "1st" both name position 1. Red Hat's
    GRUB tries ids and titles first, since its ids begin with the machine id, and wants nothing after a number.
    """
    name, _ = split_default(default)
    number = _NUMBER.match(default)
    if red_hat:
        named = [each for each in menu if _may_be(each.id, name)]
        named += [each for each in menu if _may_be(each.title, name)]
        if number and number.end() < len(default):
            number = None
    elif number:
        named = []
    else:
        named = [each for each in menu if _may_be(each.id, name) or _may_be(each.title, name)]

    if default and named:
        _require_certain(named[0], name in (named[0].id, named[0].title))
        return named[0]
    position = _value(number) if number else 0
    if position >= len(menu):
        position = 0
    for each in menu[: position + 1]:
        _require_certain(each)
    return menu[position]


def _may_be(text: str, name: str) -> bool:
    return text == name or UNKNOWN in text


def _value(number: re.Match[str]) -> int:
    assert number.lastgroup
    digits = number[number.lastgroup].lstrip("0")[:_MAX_DIGITS]
    return int(digits or "0", _BASES[number.lastgroup])


def _require_certain(candidate: Entry, name_is_known: bool = True) -> None:
    if not (candidate.certain and name_is_known):
        raise UnreadableError(f"the default depends on the entry at {candidate.place}, which is decided only at boot")
