"""The driver's two essential libraries. The files count: the loader's cache goes on listing a deleted one."""

import posixpath
import re
from dataclasses import replace

from exporter.host.facts import Libraries, Library, attempt, maybe
from exporter.host.owners import WSL_LIBRARIES, inside
from exporter.host.root import Root
from exporter.host.system import OPERATOR_DRIVER_ROOT

_NAMES = ("libcuda.so.1", "libnvidia-ml.so.1")
_DIRECTORIES = (
    "/usr/lib/x86_64-linux-gnu",
    "/usr/lib/aarch64-linux-gnu",
    "/usr/lib64",
    "/lib/x86_64-linux-gnu",
    "/lib/aarch64-linux-gnu",
    "/lib64",
    "/usr/lib",
)
_OWNERS_DIRECTORIES = (
    *(OPERATOR_DRIVER_ROOT + directory for directory in _DIRECTORIES[:3]),
    "/home/kubernetes/bin/nvidia/lib64",
    "/usr/local/glibc/usr/lib",
    "/usr/local/lib",
)
_VERSIONED = re.compile(r"\.so\.([0-9]{3,4}(?:\.[0-9]{1,4}){1,2})$")
_ELF32 = b"\x7fELF\x01"


def of_host(root: Root) -> Libraries:
    libraries = _find(root, _DIRECTORIES)
    if libraries.missing:
        return _find(root, (*_DIRECTORIES, *_configured(root)))
    return replace(libraries, shadows=maybe(attempt(lambda: _shadows(root, libraries))) or ())


def of_owner(root: Root) -> Libraries:
    return _find(root, (*_OWNERS_DIRECTORIES, *_DIRECTORIES))


def of_driver_container(root: Root, directory: str) -> Libraries:
    """Return the libraries in a driver container's root, under the paths that they have on the host."""
    libraries = _find(inside(root, directory), _DIRECTORIES)

    def on_host(found: tuple[Library, ...]) -> tuple[Library, ...]:
        return tuple(replace(library, path=directory + library.path) for library in found)

    return Libraries(on_host(libraries.found), libraries.missing, on_host(libraries.dangling))


def of_wsl(root: Root) -> Libraries:
    """Return the libraries that the loader finds first. WSL adds its own directory to the loader's config."""
    return _find(root, (*_configured(root), *_DIRECTORIES, WSL_LIBRARIES))


def _find(root: Root, directories: tuple[str, ...]) -> Libraries:
    found, missing, dangling = [], [], []
    for name in _NAMES:
        links = [f"{directory}/{name}" for directory in directories]
        targets = [root.resolve(link) for link in links if root.stat(link, follow=False)]
        if usable := next((path for path in targets if root.parsed(path, _is_64_bit)), None):
            found.append(_library(name, _original(root, usable)))
        else:
            missing.append(name)
            dangling += [_library(name, path) for path in targets if not root.exists(path)][:1]
    return Libraries(tuple(found), tuple(missing), tuple(dangling), root.exists("/usr/bin/nvidia-uninstall"))


def _library(name: str, path: str) -> Library:
    version = _VERSIONED.search(path)
    return Library(name, path, version[1] if version else "")


def _original(root: Root, path: str) -> str:
    """In a tree that was copied with its links followed, `.so.1` is a twin of the file that tells the version."""
    if not path.endswith(".so.1"):
        return path
    size = root.size(path)
    twins = [twin for twin in root.glob(f"{path[:-1]}*") if _VERSIONED.search(twin) and root.size(twin) == size]
    return twins[0] if len(twins) == 1 else path


def _is_64_bit(root: Root, path: str) -> bool:
    """On RHEL and SUSE, /usr/lib has a 32-bit library of the same name."""
    with root.open(path) as file:
        return file.read(len(_ELF32)) != _ELF32


def _shadows(root: Root, libraries: Libraries) -> tuple[Library, ...]:
    """The loader takes the first copy in its configured directories. Its built-in ones come last."""
    first = {library.name: library for library in _find(root, tuple(_loader_directories(root))).found}
    return tuple(first[own.name] for own in libraries.found if first.get(own.name, own) != own)


def _configured(root: Root) -> list[str]:
    """The loader's further directories, except CUDA's stubs and forward-compatibility libraries."""
    return [path for path in _loader_directories(root) if not re.search("compat|stubs", path)]


def _loader_directories(root: Root) -> list[str]:
    """Return them in the loader's order. ld.so.conf includes the other files, usually in its first line."""
    before, _, after = root.text("/etc/ld.so.conf").partition("include ")
    texts = [before, *map(root.text, sorted(root.glob("/etc/ld.so.conf.d/*.conf"))), after.partition("\n")[2]]
    lines = (line.partition("#")[0].strip() for text in texts for line in text.splitlines())
    return [posixpath.normpath(line) for line in lines if line.startswith("/")][:200]
