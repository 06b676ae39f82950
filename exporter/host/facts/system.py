"""Facts about the operating system, its services and its packages."""

from typing import Literal

from exporter.frozen import frozen


@frozen
class System:
    id: str = ""  # os-release's ID: "ubuntu"
    version: str = ""  # VERSION_ID: "24.04"
    family: Literal["debian", "rhel", "suse", ""] = ""
    immutable: str = ""  # the system's name, if its packages are not ours to change
    virtual: bool = False


@frozen
class Service:
    unit: str
    running: bool | None  # None: the files do not tell
    started: float | None = None  # Unix time


@frozen
class Package:
    name: str
    version: str  # without epoch and revision: "550.90.07"
    full_version: str  # as the package manager wants it: "3:550.90.07-1.el9"
    state: str = "installed"  # dpkg's word
    held: bool = False


@frozen
class Packages:
    manager: Literal["dpkg", "rpm", ""] = ""
    installed: tuple[Package, ...] = ()  # only those of GPU stacks, kernels and container runtimes
    broken: tuple[Package, ...] = ()  # whatever their name
    interrupted: bool = False
    removed: tuple[str, ...] = ()  # relevant ones of which only the config files are left
