"""Facts about NVIDIA's kernel module and libraries."""

from typing import Literal

from exporter.frozen import frozen
from exporter.host.facts.base import Unknown

Flavour = Literal["open", "proprietary", ""]


@frozen
class LoadedModule:
    version: str
    flavour: Flavour = ""


@frozen
class ModuleFile:
    path: str
    name: str  # what modprobe calls it: "nvidia", or Debian's "nvidia-current"
    version: str | Unknown
    flavour: Flavour = ""
    built_for: str = ""  # the kernel release in its vermagic
    indexed: bool = True  # listed in modules.dep
    signature: Literal["none", "not_enrolled", "present"] = "none"
    uses_firmware: bool = False  # it names GSP firmware files


@frozen
class Kernel:
    release: str
    module: ModuleFile | None
    headers: bool = False


@frozen
class DkmsModule:
    name: str
    version: str
    built_for: tuple[str, ...] = ()
    installed_for: tuple[str, ...] = ()
    has_source: bool = True


@frozen
class Library:
    name: str  # "libcuda.so.1"
    path: str  # with symlinks followed
    version: str  # "" if the file's name does not tell


@frozen
class Libraries:
    found: tuple[Library, ...] = ()
    missing: tuple[str, ...] = ()
    dangling: tuple[Library, ...] = ()  # what is left of a missing one: a link, which still tells its version
    runfile: bool = False  # installed by NVIDIA's .run file
    shadows: tuple[Library, ...] = ()  # other copies that ld.so.conf puts ahead of those found

    @property
    def version(self) -> str:
        return next((library.version for library in self.found if library.version), "")
