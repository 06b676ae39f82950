"""What GRUB remembers while it runs a script, and how the words of a command are expanded from that."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from exporter.host.grub.menu import UNKNOWN, Entry
from exporter.host.grub.script import MAX_WORD_LENGTH, Script, Variable, Word
from exporter.host.root import UnreadableError

_SET_BY_THE_FIRMWARE = ("cmdpath", "fw_path", "grub_cpu", "lockdown", "shim_lock")


@dataclass
class State:
    variables: dict[str, str]
    exported: set[str]
    functions: dict[str, Script] = field(default_factory=dict)
    menu: list[Entry] = field(default_factory=list)
    arguments: Sequence[str] = ()  # $1, $2 and so on
    image: str = ""  # the kernel that has been loaded

    def copy(self) -> "State":
        return replace(
            self,
            variables=dict(self.variables),
            exported=set(self.exported),
            functions=dict(self.functions),
            menu=list(self.menu),
        )

    def for_new_menu(self) -> "State":
        """Return the state that a submenu or a `configfile` starts in. It sees only the exported variables."""
        variables = {name: value for name, value in self.variables.items() if name in self.exported}
        return State(variables, set(self.exported), self.functions)

    def merge(self, other: "State", shared_entries: int) -> None:
        """Keep what holds whichever of two branches GRUB takes. The first `shared_entries` are from before both."""
        for name in self.variables.keys() | other.variables.keys():
            if self.value(name) != other.value(name):
                self.variables[name] = UNKNOWN
        for name in self.exported ^ other.exported:
            self.variables[name] = UNKNOWN
        self.exported |= other.exported
        self.functions |= other.functions
        added = self.menu[shared_entries:] + other.menu[shared_entries:]
        self.menu[shared_entries:] = [replace(entry, certain=False) for entry in added]
        if self.image != other.image:
            self.image = UNKNOWN

    def value(self, name: str) -> str:
        if name in self.variables:
            return self.variables[name]
        if name.startswith("feature_"):  # every GRUB since 2.02 has all that grub-mkconfig asks about
            return "y"
        if name in (*_SET_BY_THE_FIRMWARE, "#", "*", "@"):
            return UNKNOWN
        positional = {str(number): argument for number, argument in enumerate(self.arguments[:9], start=1)}
        return positional.get(name, "")

    def expand(self, word: Word) -> list[str]:
        """Return the arguments that one word gives. An unquoted variable may give several, or none."""
        arguments: list[str] = []
        is_open = False  # whether more text joins the last argument
        length = 0
        for part in word:
            text = self.value(part.name) if isinstance(part, Variable) else part
            length += len(text)
            if length > MAX_WORD_LENGTH:
                raise UnreadableError(f"the script makes a word of more than {MAX_WORD_LENGTH} characters")
            is_split = isinstance(part, Variable) and not part.quoted
            for piece in re.findall(r"\s+|\S+", text) if is_split else [text]:
                if is_split and piece.isspace():
                    is_open = False
                elif is_open:
                    arguments[-1] += piece
                else:
                    arguments.append(piece)
                    is_open = True
        return arguments
