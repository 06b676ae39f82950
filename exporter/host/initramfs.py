"""Reads which nvidia module the next kernel's initramfs would load.

Unpacking an image takes seconds. So it is opened only when something suggests that it is out of date, and once.
"""

import sys

from exporter import process
from exporter.host import build_logs, modules
from exporter.host.facts import Facts, Unknown, attempt, maybe
from exporter.host.facts.boot import Initramfs
from exporter.host.root import Root, UnreadableError

_IMAGES = ("/boot/initrd.img-{}", "/boot/initramfs-{}.img", "/boot/initrd-{}")  # Debian's, Red Hat's and SUSE's
_SECONDS = 60


def read(root: Root, facts: Facts, booted: float | None) -> Initramfs | None:
    """Return the image, or None if there is none or nothing casts doubt on it."""
    kernel = maybe(facts.next_kernel)
    if kernel is None or kernel.module is None:
        return None
    path = root.first(*(image.format(kernel.release) for image in _IMAGES))
    image = root.stat(path) if path else None
    if image is None:
        return None
    changed = modules.changed_at(root, kernel)
    updated_since_boot = booted is not None and changed > booted
    predates_the_module = image.st_mtime < changed and (updated_since_boot or _may_need_a_reboot(facts))
    loaded = maybe(facts.loaded)
    if not predates_the_module and (loaded is None or loaded.version == kernel.module.version):
        return None
    version: str | Unknown = attempt(lambda: root.parsed(root.resolve(path), _module_version) or "")
    since_boot = booted is not None and image.st_mtime > booted
    return Initramfs(path, version, since_boot, build_logs.free_bytes(root, path) > image.st_size)


def _may_need_a_reboot(facts: Facts) -> bool:
    log, pci = maybe(facts.kernel_log), maybe(facts.pci)
    if log and (log.unresolved or any(fault.standing for fault in log.other)):
        return True
    if pci and pci.bindings and any(gpu.driver != "nvidia" for gpu in pci.gpus):
        return True
    return any(state.lost or state.recovery or state.remap_pending for state in maybe(facts.gpu_states) or ())


def _module_version(root: Root, path: str) -> str:
    with root.open(path):  # refuses what is no regular file
        pass
    argv = [sys.executable, "-P", "-m", "exporter.host.cpio", str(root.locate(path)), modules.FILE_NAME.pattern]
    outcome = process.run(argv, _SECONDS)
    if outcome.code:
        cause = outcome.error or outcome.stderr.strip().rpartition("\n")[2]
        raise UnreadableError(f"{path} cannot be searched for the nvidia module: {cause}")
    return outcome.stdout.strip()
