"""Changing the host's files so that a crash leaves the old content or the new, and never a mixture."""

import contextlib
import errno
import os
import posixpath
import stat
from collections.abc import Iterator
from pathlib import Path

from exporter.host.root import MIB, Root
from remediator.errors import WriteError


def read(root: Root, path: str) -> str | None:
    """Read a file byte for byte, so that an edit keeps line ends and whatever is not UTF-8."""
    data = root.read(path, MIB)
    return None if data is None else data.decode(errors="surrogateescape")


def write(root: Root, path: str, content: str | bytes, *, mode: int = 0o644, like: str = "") -> None:
    """Replace a file in one move.

    A file that exists keeps its mode, owner and SELinux label. A new one takes those of `like`, or else `mode`.
    """
    data = content.encode(errors="surrogateescape") if isinstance(content, str) else content
    target, model = root.locate(path), root.locate(like or path)
    draft = beside(target, "new")
    with _explained("write", path):
        make_directory(target.parent)
        draft.unlink(missing_ok=True)
        try:
            with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
                file.write(data)
                file.flush()
                if model.exists():
                    found = model.stat()
                    mode = stat.S_IMODE(found.st_mode)
                    os.fchown(file.fileno(), found.st_uid, found.st_gid)
                    with contextlib.suppress(OSError):
                        os.setxattr(draft, "security.selinux", os.getxattr(model, "security.selinux"))
                os.fchmod(file.fileno(), mode)
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    _sync(target.parent)


def remove(root: Root, path: str) -> bool:
    """Remove a file or a symbolic link itself. Return False if it was not there."""
    target = _unfollowed(root, path)
    with _explained("remove", path):
        try:
            target.unlink()
        except FileNotFoundError:
            return False
    _sync(target.parent)
    return True


def symlink(root: Root, path: str, target: str) -> None:
    link = _unfollowed(root, path)
    with _explained("write", path):
        make_directory(link.parent)
        if not link.is_symlink():
            link.symlink_to(target)
            _sync(link.parent)


def keep(root: Root, path: str) -> str:
    """Give the file as it is now a second name. Renaming that back needs no free space and no program but mv."""
    kept = kept_name(root, path)
    with _explained("keep a copy of", path):
        remove(root, kept)
        root.locate(kept).hardlink_to(root.locate(path))
    return kept


def kept_name(root: Root, path: str) -> str:
    return str(beside(Path(root.resolve(path)), "old"))


def beside(path: Path, suffix: str) -> Path:
    """Return a name for a draft or a copy. It ends in a tilde, which apt ignores and no other reader matches."""
    return path.with_name(f".{path.name}.{suffix}~")


def make_directory(path: Path, mode: int = 0o755) -> None:
    """Create a directory with this mode whatever the umask, since the exporter must read what we leave for it."""
    if not path.is_dir():
        make_directory(path.parent)
        path.mkdir(exist_ok=True)
        path.chmod(mode)


@contextlib.contextmanager
def _explained(verb: str, path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        advice = " Free some space, then try again." if error.errno in (errno.ENOSPC, errno.EDQUOT) else ""
        raise WriteError(f"Cannot {verb} {path}: {error.strerror}. The file is as it was.{advice}") from None


def _unfollowed(root: Root, path: str) -> Path:
    directory, name = posixpath.split(path)
    return root.locate(directory) / name


def _sync(directory: Path) -> None:
    """Flush a change that has been made, so a failure here must not say that the file is as it was."""
    try:
        descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        raise WriteError(f"A change in {directory} was made, but may not be on the disk: {error.strerror}.") from None


def lacks_room(root: Root, directory: str) -> str:
    """Return why no file could be written in the directory, as far as that shows without writing one, or ""."""
    place = root.locate(directory)
    disk = os.statvfs(next(each for each in (place, *place.parents) if each.exists()))
    if disk.f_flag & os.ST_RDONLY:
        return f"{directory} is on a read-only file system"
    if disk.f_bfree * disk.f_frsize < MIB or (disk.f_files and not disk.f_ffree):
        return f"the disk of {directory} is full"
    return ""
