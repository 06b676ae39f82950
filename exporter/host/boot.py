"""Which kernel runs, and which one the boot loader would start next."""

import posixpath
import re

from exporter.host import system, versions
from exporter.host.grub import files, interpreter, script
from exporter.host.root import Root, UnreadableError

_RELEASE = re.compile(r"[0-9][\w.+~-]{0,63}", re.A)
_IMAGE = re.compile(r"(?:vmlinu[xz]|Image)-([0-9]\S*?)(?:\.gz|\.efi\.signed|\.old|\.dpkg-\w+)?")
_GRUB_DIRECTORIES = ("/boot/grub", "/boot/grub2")
_EFI_DIRECTORIES = ("redhat", "centos", "rocky", "almalinux", "fedora", "amzn")
_LOADER_INFO = "/sys/firmware/efi/efivars/LoaderInfo-4a67b082-0a4c-41cf-b6c7-440b29bb8c4f"


def running(root: Root) -> str:
    release = root.text("/proc/sys/kernel/osrelease")
    if not _RELEASE.fullmatch(release):
        raise UnreadableError("/proc/sys/kernel/osrelease names no kernel")
    return release


def next_release(root: Root) -> str:
    """Return the kernel that GRUB will choose, or the newest one on a host without GRUB.

    Raises UnreadableError if GRUB's choice cannot be told, or is not one of the installed kernels. A host with no
    kernel on disk boots the same one again.
    """
    installed = _installed(root)
    if not installed:
        return running(root)
    try:
        choice = _grub_choice(root)
    except UnreadableError as error:
        if len(installed) == 1:  # however the script runs, it has no other kernel to pick
            return installed.pop()
        raise UnreadableError(
            f"GRUB's default entry cannot be told, because {error}. {_advice(root, 'Correct that, or set')}"
        ) from None
    if choice is None:
        return max(installed, key=versions.sort_key)

    release = _release_of(root, choice.image)
    if release in installed:
        return release
    problem = f"kernel {release}, which is not installed" if release else "none of this system's kernels"
    raise UnreadableError(f"GRUB's default ({choice.place}) starts {problem}. {_advice(root, 'Set')}")


def _installed(root: Root) -> set[str]:
    releases = {match[1] for match in map(_IMAGE.fullmatch, root.names("/boot")) if match}
    if not releases:
        releases = {path.split("/")[-2] for path in root.glob("/usr/lib/modules/*/vmlinuz")}
    if not releases:  # the images are on a partition that is not mounted: each still has its modules here
        indexes = (path for top in ("/lib", "/usr/lib") for path in root.glob(f"{top}/modules/*/modules.dep"))
        releases = {running(root), *(path.split("/")[-2] for path in indexes)}
    return set(filter(_RELEASE.fullmatch, releases))


def _grub_choice(root: Root) -> interpreter.Choice | None:
    """Return None if the host does not boot through GRUB."""
    if _was_started_by_systemd_boot(root):  # a grub.cfg is then a leftover
        return None
    red_hat = system.read(root).family == "rhel"
    if config := _grub_config(root, red_hat):
        return interpreter.choose(root, config, red_hat=red_hat)
    for directory in _GRUB_DIRECTORIES:
        saved = root.parsed(f"{directory}/grubenv", files.read_environment) or {}
        if saved.get("saved_entry") or saved.get("next_entry"):
            raise UnreadableError(f"{directory}/grubenv names an entry, but no grub.cfg was found")
    return None


def _grub_config(root: Root, red_hat: bool) -> str:
    """Return the path of the grub.cfg that holds the menu, or "".

    With UEFI, RHEL 8 keeps it on the EFI partition and ignores /boot/grub2/grub.cfg. Elsewhere the file on that
    partition only leads to the one under /boot.
    """
    usual = root.first(*(f"{directory}/grub.cfg" for directory in _GRUB_DIRECTORIES))
    if red_hat and (not usual or root.exists("/sys/firmware/efi")):
        for name in _EFI_DIRECTORIES:
            path = f"/boot/efi/EFI/{name}/grub.cfg"
            if root.parsed(path, _holds_a_menu):
                return path
    return usual


def _holds_a_menu(root: Root, path: str) -> bool:
    return re.search(r"^[ \t]*(?:blscfg|menuentry)\b", root.text(path, script.MAX_BYTES), re.MULTILINE) is not None


def _was_started_by_systemd_boot(root: Root) -> bool:
    # Reading a firmware variable is slow, and this one does not change while the host runs.
    name = root.remember(_LOADER_INFO, system.boot_id(root), lambda: root.read(_LOADER_INFO))
    return "systemd-boot".encode("utf-16-le") in (name or b"")


def _release_of(root: Root, image: str) -> str:
    """Return the release in a kernel image's name, or in the name that a link such as /vmlinuz leads to, or ""."""
    match = _IMAGE.fullmatch(posixpath.basename(image))
    if not match and (link := files.locate(root, image)):
        match = _IMAGE.fullmatch(posixpath.basename(root.resolve(link)))
    return match[1] if match and _RELEASE.fullmatch(match[1]) else ""


def _advice(root: Root, verb: str) -> str:
    if root.exists("/boot/loader/entries") and root.exists("/boot/grub2"):
        return f"{verb} the default to an installed kernel with `grubby --set-default`"
    command = "grub2-mkconfig -o /boot/grub2/grub.cfg" if root.exists("/boot/grub2") else "update-grub"
    return f"{verb} GRUB_DEFAULT in /etc/default/grub to an installed kernel and run `{command}`"
