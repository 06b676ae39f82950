"""Runs a GRUB configuration without booting anything, and follows its default to the kernel that it would load.

Some conditions cannot be told from the host's files: whether a font loads, a key is held or the graphics card is on a
list. Every stock configuration has a few. For those, both branches are run, and whatever differs between them becomes
UNKNOWN. That is harmless unless it reaches the default, the entries that the default counts or names, or the kernel's
path. Then the answer is an UnreadableError and never a guess.
"""

import contextlib
import functools
import posixpath
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from exporter.frozen import frozen
from exporter.host.grub import bls, conditions, files, menu, script
from exporter.host.grub.menu import UNKNOWN
from exporter.host.grub.state import State
from exporter.host.root import Root, UnreadableError

Status = bool | None  # whether a command succeeds, or None if only the boot will show

_MAX_STEPS = 100_000
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=", re.ASCII)
_SET_OPTION = re.compile(r"(?:--set=?|-s)(?:[0-9]+:)?(\w*)", re.ASCII)
_EXIT_CODES = {True: "0", False: "1", None: UNKNOWN}
_ALWAYS_EXPORTED = ("prefix", "root", "config_directory", "grub_platform")
_LOAD_LINUX = ("linux", "linux16", "linuxefi")
_LOAD_XEN_MODULE = ("module", "module2", "xen_module")
_LOAD_SOMETHING_ELSE = ("chainloader", "multiboot", "multiboot2", "xen_hypervisor")
_LEAVE_GRUB = ("exit", "halt", "reboot")
_SET_THEIR_ARGUMENT = ("read", "increment", "decrement")
_UNSUPPORTED = (
    *("break", "continue", "eval", "return", "setparams", "shift"),
    *("bls_import", "normal", "normal_exit", "uki"),
    *("extract_entries_configfile", "extract_entries_source", "legacy_configfile", "legacy_source"),
    *("syslinux_configfile", "syslinux_source"),
)


@frozen
class Choice:
    place: str  # where the chosen entry is defined
    image: str  # GRUB's path of the Linux kernel that it loads, or "" if it does not start this system's Linux


def choose(root: Root, config: str, *, red_hat: bool) -> Choice:
    """Return what GRUB boots from the file `config` when nobody touches a key."""
    try:
        _Interpreter(root, config, red_hat).boot()
    except _Chosen as end:
        return end.choice
    return Choice(config, "")  # the menu is empty


class _Chosen(Exception):  # noqa: N818 (it is no error)
    """Ends the run, as booting ends GRUB."""

    def __init__(self, choice: Choice) -> None:
        self.choice = choice


class _Interpreter:
    def __init__(self, root: Root, config: str, red_hat: bool) -> None:
        self._root = root
        self._config = config
        self._red_hat = red_hat
        directory = files.HOST + posixpath.dirname(config)
        platform = "efi" if root.exists("/sys/firmware/efi") else "pc"
        variables = {"prefix": directory, "config_directory": directory, "root": "boot", "grub_platform": platform}
        self._state = State(variables, set(_ALWAYS_EXPORTED))
        self._steps = 0
        self._depth = 0
        self._open_branches = 0  # how many undecided conditions the running statement is under
        self._commands: dict[str, Callable[[script.Command, list[str]], Status]] = {
            "[": self._test,
            "test": self._test,
            "true": lambda command, words: True,
            "false": lambda command, words: False,
            "set": self._set,
            "unset": self._unset,
            "export": self._export,
            "load_env": self._load_env,
            "source": self._source,
            ".": self._source,
            "configfile": self._configfile,
            "blscfg": self._blscfg,
            "boot": self._boot,
            **dict.fromkeys(("menuentry", "submenu", "hiddenentry"), self._add_entry),
            **dict.fromkeys(("search", "search.file", "search.fs_label", "search.fs_uuid"), self._search),
            **dict.fromkeys((*_LOAD_LINUX, *_LOAD_XEN_MODULE, *_LOAD_SOMETHING_ELSE), self._load),
            **dict.fromkeys(_LEAVE_GRUB, self._leave),
        }

    def boot(self) -> None:
        """Run the configuration and then its menu. This raises _Chosen unless the menu is empty."""
        self._run_file(self._config)
        self._run_menu()

    # Menus

    def _run_menu(self) -> None:
        if not self._state.menu:
            return
        default = self._state.value("default")
        if UNKNOWN in default:
            raise UnreadableError(f"{self._config} sets the default from something that is known only at boot")
        entry = menu.select(self._state.menu, default, red_hat=self._red_hat)
        if entry.id.startswith("osprober-"):  # another installation, whose kernel may have the same name as ours
            self._finish(entry.place, "")
        if entry.is_submenu:
            self._state = self._state.for_new_menu()
        self._state.variables["default"] = menu.split_default(default)[1]
        self._state.arguments = entry.arguments
        self._state.image = ""
        self._run(entry.body)
        if entry.is_submenu and not self._state.image:
            with self._nested():
                self._run_menu()
        self._finish(entry.place, self._state.image)

    def _finish(self, place: str, image: str) -> None:
        if self._open_branches or UNKNOWN in image:
            raise UnreadableError(f"what is started at {place} depends on something that is known only at boot")
        raise _Chosen(Choice(place, image))

    # Statements

    def _run_file(self, path: str) -> Status:
        return self._run(self._root.parsed(path, script.read) or ())

    def _run(self, statements: script.Script) -> Status:
        status: Status = True
        with self._nested():
            for statement in statements:
                self._spend(1)
                status = self._run_statement(statement)
                self._state.variables["?"] = _EXIT_CODES[status]
        return status

    def _run_statement(self, statement: script.Statement) -> Status:
        match statement:
            case script.Command():
                return self._run_command(statement)
            case script.If():
                return self._run_if(statement)
            case script.For():
                return self._run_for(statement)
            case script.Function():
                self._state.functions[statement.name] = statement.body
                return True
            case script.While():
                raise UnreadableError(f"{statement.place} has a loop of a kind that is not supported")

    def _run_if(self, statement: script.If) -> Status:
        holds = self._run(statement.condition)
        if holds is not None:
            return self._run(statement.then if holds else statement.otherwise)
        before = self._state
        shared_entries = len(before.menu)
        self._spend(len(before.variables) + len(before.exported) + len(before.functions) + shared_entries)
        self._open_branches += 1
        self._state = taken = before.copy()
        self._run(statement.then)
        self._state = before
        self._run(statement.otherwise)
        self._open_branches -= 1
        self._state.merge(taken, shared_entries)
        return None

    def _run_for(self, statement: script.For) -> Status:
        status: Status = True
        for word in self._expand(statement.words):
            if UNKNOWN in word or "*" in word:
                raise UnreadableError(f"{self._config} loops over a list that is known only at boot")
            self._state.variables[statement.name] = word
            status = self._run(statement.body)
        return status

    def _run_command(self, command: script.Command) -> Status:
        words = self._expand(command.words)
        if not words:
            return False
        name = words[0]
        if name in self._commands:
            return self._commands[name](command, words)
        if name in self._state.functions:
            return self._call(self._state.functions[name], words[1:])
        if _ASSIGNMENT.match(name):
            return self._set(command, ["set", name])
        if name in _UNSUPPORTED or UNKNOWN in name:
            raise UnreadableError(f"{command.place} has a command that is not supported")
        for variable in _variables_set_by(words):
            self._state.variables[variable] = UNKNOWN
        return None

    def _call(self, body: script.Script, arguments: Sequence[str]) -> Status:
        outer = self._state.arguments
        self._state.arguments = arguments
        status = self._run(body)
        self._state.arguments = outer
        return status

    def _expand(self, words: Sequence[script.Word]) -> list[str]:
        expanded = []
        for word in words:
            arguments = self._state.expand(word)
            self._spend(len(word) + len(arguments))
            expanded += arguments
        return expanded

    def _spend(self, steps: int) -> None:
        self._steps += steps
        if self._steps > _MAX_STEPS:
            raise UnreadableError(f"{self._config} takes more than {_MAX_STEPS} steps to run")

    @contextlib.contextmanager
    def _nested(self) -> Iterator[None]:
        self._depth += 1
        if self._depth > script.MAX_DEPTH:
            raise UnreadableError(f"{self._config} nests files, menus or calls more than {script.MAX_DEPTH} deep")
        yield
        self._depth -= 1

    # Commands. Each gets its expanded words, with its own name first.

    def _test(self, command: script.Command, words: list[str]) -> Status:
        condition = words[1:]
        if words[0] == "[" and condition[-1:] == ["]"]:
            condition.pop()
        return conditions.evaluate(condition, functools.partial(files.test, self._root))

    def _set(self, command: script.Command, words: list[str]) -> Status:
        name, equals, value = "".join(words[1:2]).partition("=")
        if UNKNOWN in name:
            raise UnreadableError(f"{command.place} sets a variable whose name is known only at boot")
        if equals:
            self._state.variables[name] = value
        return bool(equals)

    def _unset(self, command: script.Command, words: list[str]) -> Status:
        for name in words[1:2]:
            self._state.variables[name] = ""
        return True

    def _export(self, command: script.Command, words: list[str]) -> Status:
        self._state.exported.update(words[1:])
        return True

    def _search(self, command: script.Command, words: list[str]) -> Status:
        """Which device is found does not matter, since files are looked for wherever the host mounts them."""
        variables = _variables_set_by(words) if words[0] == "search" else words[2:3]
        self._state.variables.update(dict.fromkeys(variables, "boot"))
        return None

    def _load_env(self, command: script.Command, words: list[str]) -> Status:
        path = f"{self._state.value('prefix')}/grubenv"
        wanted = []
        remaining = iter(words[1:])
        for word in remaining:
            if word in ("-f", "--file"):
                path = next(remaining, "")
            elif word.startswith("--file="):
                path = word.removeprefix("--file=")
            elif not word.startswith("-"):
                wanted.append(word)
        # On Btrfs, a one-time entry is kept in raw sectors, which are out of reach. Refusing to answer would block
        # every reboot of a stock SUSE host, so those sectors count as empty.
        if files.is_disk_blocks(path):
            return True
        located = self._locate(command, path)
        saved = self._root.parsed(located, files.read_environment) if located else None
        if saved is None:
            return False
        self._spend(len(saved))
        self._state.variables.update({name: value for name, value in saved.items() if name in wanted or not wanted})
        return True

    def _source(self, command: script.Command, words: list[str]) -> Status:
        located = self._locate(command, "".join(words[1:2]))
        if not located:
            return False
        return self._call(self._root.parsed(located, script.read) or (), words[2:])

    def _configfile(self, command: script.Command, words: list[str]) -> Status:
        located = self._locate(command, "".join(words[1:2]))
        if not located:
            return False
        outer = self._state
        self._spend(len(outer.variables))
        self._state = outer.for_new_menu()
        self._state.variables["config_directory"] = files.HOST + posixpath.dirname(located)
        self._run_file(located)
        self._run_menu()
        self._state = outer  # that file had no menu
        return True

    def _locate(self, command: script.Command, path: str) -> str:
        located = files.locate(self._root, path)
        if located is None:
            raise UnreadableError(f"{command.place} reads a file that is not on a mounted file system")
        return located

    def _add_entry(self, command: script.Command, words: list[str]) -> Status:
        entry = menu.entry(command.place, words[1:], command.block, is_submenu=words[0] == "submenu")
        if entry is None:
            return False
        if words[0] == "hiddenentry":  # only SUSE's GRUB has these, and it may or may not count them
            entry = replace(entry, certain=False)
        self._state.menu.append(entry)
        return True

    def _blscfg(self, command: script.Command, words: list[str]) -> Status:
        if words[1:]:
            raise UnreadableError(f"{command.place} gives blscfg an argument, which is not supported")
        # On Btrfs, `blsdir` is the usual directory as seen from outside the subvolume, so it is not found here.
        directory = files.locate(self._root, self._state.value("blsdir")) or bls.DIRECTORY
        entries = bls.entries(self._root, directory)
        self._spend(len(entries))
        known = {entry.place for entry in self._state.menu}
        self._state.menu += [entry for entry in entries if entry.place not in known]
        self._red_hat = True
        return True

    def _load(self, command: script.Command, words: list[str]) -> Status:
        path = next((word for word in words[1:] if not word.startswith("--")), "")
        if words[0] in _LOAD_SOMETHING_ELSE:
            self._state.image = ""
        elif words[0] in _LOAD_LINUX or not self._state.image:  # Xen's first module is the kernel
            self._state.image = path
        return True

    def _boot(self, command: script.Command, words: list[str]) -> Status:
        if self._state.image:
            self._finish(command.place, self._state.image)
        return False

    def _leave(self, command: script.Command, words: list[str]) -> Status:
        self._finish(command.place, "")
        return False


def _variables_set_by(words: list[str]) -> list[str]:
    """Return the variables that a command such as `probe --set=uuid` or `read answer` stores its result in."""
    if words[0] in _SET_THEIR_ARGUMENT:
        return words[1:]
    if words[0] == "hwmatch":
        return ["match"]
    variables = []
    for word, following in zip(words, [*words[1:], ""], strict=True):
        if option := _SET_OPTION.fullmatch(word):
            variables.append(option[1] or following.rpartition(":")[2])
    return variables
