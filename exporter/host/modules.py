"""The nvidia kernel module: the one that is loaded, and the file that a given kernel would load."""

import json
import os
import posixpath
import re
import sys
from typing import Literal

from exporter import process
from exporter.host import modinfo
from exporter.host.facts import DkmsModule, Flavour, Kernel, LoadedModule, ModuleFile, Unknown
from exporter.host.root import MIB, Root, UnreadableError

_SYSFS = "/sys/module/nvidia"
_BANNER = "/proc/driver/nvidia/version"
_DKMS = "/var/lib/dkms"
_NAME = r"nvidia(?:-current|-tesla(?:-\d+)?|-legacy-\d+xx|-srv)?(?:-open)?"
FILE_NAME = re.compile(rf"({_NAME})\.ko(?:\.(?:xz|zst|gz))?")
_VERSION = r"[0-9]{3,4}(?:\.[0-9]{1,4}){1,2}"
# Where installers put the module, in depmod's order. modules.dep names any other place.
_PLACES = (
    "updates",
    "updates/*",
    "extra",
    "extra/*",
    "extra/drivers/video/nvidia",
    "weak-updates",
    "weak-updates/*",
    "kernel/drivers/video",
    "kernel/nvidia*",
)
_FLAVOURS: dict[str, Flavour] = {"NVIDIA": "proprietary", "Dual MIT/GPL": "open"}
_OWN_CERTIFICATES = ("/var/lib/dkms/mok.pub", "/var/lib/shim-signed/mok/MOK.der")
_EFIVARS = "/sys/firmware/efi/efivars"
_ENROLLED = ("/sys/firmware/efi/mok-variables/MokListRT", f"{_EFIVARS}/MokListRT-605dab50-e046-4300-abb6-3dd810dd8b23")
_FIRMWARE_KEYS = f"{_EFIVARS}/db-d719b2cb-3d3a-4596-a3bc-dad00e67656f"
_SECURE_BOOT = f"{_EFIVARS}/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c"
_PRINT_FILE = "import sys; sys.stdout.buffer.write(open(sys.argv[1], 'rb').read(4096))"


def loaded(root: Root) -> LoadedModule | None:
    """sysfs answers without entering the driver. The banner is read only for what sysfs does not tell."""
    version = root.text(f"{_SYSFS}/version")
    if version and not re.fullmatch(_VERSION, version):
        raise UnreadableError(f"{_SYSFS}/version holds no driver version")
    if version and (taint := root.read(f"{_SYSFS}/taint")) is not None:
        return LoadedModule(version, "proprietary" if b"P" in taint else "open")
    try:
        banner = root.parsed(_BANNER, _parse_banner)
    except UnreadableError:
        if not version:
            raise
        banner = None
    if version:
        return LoadedModule(version, banner.flavour if banner else "")
    if banner is None and root.exists(_SYSFS):
        raise UnreadableError(f"the nvidia module is loaded, but {_SYSFS}/version is missing")
    return banner


def for_kernel(root: Root, release: str) -> Kernel:
    directory = root.first(f"/lib/modules/{release}", f"/usr/lib/modules/{release}")
    if not directory:
        return Kernel(release, None)
    index = root.parsed(f"{directory}/modules.dep", _parse_index)
    listed = [posixpath.join(directory, path) for path in index or ()]
    paths = [path for path in listed if root.exists(path)] or _search(root, directory)
    headers = root.exists(f"{directory}/build")
    if not paths:
        return Kernel(release, None, headers)
    # Debian can hold several drivers at once, and its alternatives choose one by this rule.
    rule = re.search(r"^install nvidia modprobe -i (\S+)", root.text("/etc/modprobe.d/nvidia.conf"), re.M)
    path = next((path for path in paths if rule and _module_name(path) == rule[1]), paths[0])
    return Kernel(release, _describe(root, path, indexed=index is None or path in listed), headers)


def changed_at(root: Root, kernel: Kernel) -> float:
    """Return when a kernel's module last changed. A package brings its own mtime, but depmod runs after it."""
    paths = [f"{top}/modules/{kernel.release}/modules.dep" for top in ("/lib", "/usr/lib")]
    if kernel.module:
        paths.append(kernel.module.path)
    return max((found.st_mtime for found in map(root.stat, paths) if found), default=0)


def is_indexed(root: Root, release: str, name: str) -> bool:
    """Return whether modprobe would find one of the driver's other modules. Without an index it is assumed to."""
    index = root.first(f"/lib/modules/{release}/modules.dep", f"/usr/lib/modules/{release}/modules.dep")
    return not index or name in (root.parsed(index, _parse_companions) or ())


def dkms(root: Root) -> tuple[DkmsModule, ...]:
    """What `dkms status` would say, from the tree that it reads."""
    found = []
    for name in filter(re.compile(_NAME).fullmatch, root.names(_DKMS)):
        entries = root.names(f"{_DKMS}/{name}")
        active = [root.resolve(f"{_DKMS}/{name}/{entry}") for entry in entries if entry.startswith("kernel-")]
        for version in filter(re.compile(_VERSION).fullmatch, entries):
            tree = root.resolve(f"{_DKMS}/{name}/{version}")
            kernels = [entry for entry in root.names(tree) if entry[0].isdigit()]
            built = tuple(kernel for kernel in kernels if root.glob(f"{tree}/{kernel}/*/module"))
            installed = tuple(kernel for kernel in kernels if f"{tree}/{kernel}" in map(posixpath.dirname, active))
            found.append(DkmsModule(name, version, built, installed, root.exists(f"{tree}/source/dkms.conf")))
    return tuple(found)


def signatures_enforced(root: Root) -> bool:
    if root.text("/sys/module/module/parameters/sig_enforce") == "Y":
        return True
    if lockdown := root.text("/sys/kernel/security/lockdown"):
        return "[none]" not in lockdown  # shim can be told to validate nothing, with Secure Boot still on
    return (root.parsed(_SECURE_BOOT, Root.read) or b"")[4:] == b"\1"


def own_key_is_enrolled(root: Root) -> bool:
    """Return whether Secure Boot trusts the key with which DKMS signs the modules that it builds."""
    enrolled = _enrolled_keys(root) or b""
    return any(certificate in enrolled for certificate in _own_certificates(root))


def driver_text(root: Root, path: str) -> str:
    """A file under /proc/driver/nvidia."""
    found = root.stat(path)
    if found and not found.st_size:  # procfs: the read enters the driver, and may never return
        outcome = process.run([sys.executable, "-I", "-S", "-c", _PRINT_FILE, str(root.locate(path))], timeout=5)
        if outcome.code:
            raise UnreadableError(f"{path} {'does not answer' if outcome.timed_out else 'cannot be read'}")
        return outcome.stdout
    return root.text(path)


def _parse_banner(root: Root, path: str) -> LoadedModule:
    text = driver_text(root, path)
    banner = re.search(rf"NVIDIA UNIX (Open )?(?:\S+ )?Kernel Module(?: for \S+)? +({_VERSION})\b", text)
    if not banner:
        raise UnreadableError(f"{path} holds no driver version")
    return LoadedModule(banner[2], "open" if banner[1] else "proprietary")


def _parse_index(root: Root, path: str) -> tuple[str, ...]:
    names = []
    for line in root.lines(path, 64 * MIB):
        module, colon, _ = line.partition(b":")
        if line.strip() and not (colon and b".ko" in module):
            raise UnreadableError(f"{path} is damaged: depmod writes it anew")
        if b"nvidia" in module:
            names.append(module.decode("utf-8-sig", "replace"))
    return tuple(name for name in names if _module_name(name))


def _parse_companions(root: Root, path: str) -> frozenset[str]:
    """Return the names as modprobe is asked for them, without the infix of Debian's nvidia-current-uvm."""
    stems = (line.partition(b".ko")[0].rpartition(b"/")[2] for line in root.lines(path, 64 * MIB))
    names = (stem.decode(errors="replace") for stem in stems if stem.startswith((b"nv", b"gdr")))
    return frozenset(re.sub(f"^{_NAME}", "nvidia", name).replace("-", "_") for name in names)


def _search(root: Root, directory: str) -> list[str]:
    paths = (path for place in _PLACES for path in root.glob(f"{directory}/{place}/nvidia*.ko*"))
    return [path for path in paths if _module_name(path)]


def _module_name(path: str) -> str:
    match = FILE_NAME.fullmatch(posixpath.basename(path))
    return match[1] if match else ""


def _describe(root: Root, path: str, *, indexed: bool) -> ModuleFile:
    try:
        fields = root.parsed(root.resolve(path), _scan) or {}
        if "version" not in fields:
            raise UnreadableError(f"{path} is damaged: it names no version")
    except UnreadableError as error:
        return ModuleFile(path, _module_name(path), Unknown(str(error)), indexed=indexed)
    flavour = _FLAVOURS.get(fields.get("license", ""), "")
    signature = _signature(root, bytes.fromhex(fields.get("signature", "")))
    name, built_for = _module_name(path), fields.get("vermagic", "")
    return ModuleFile(path, name, fields["version"], flavour, built_for, indexed, signature, "firmware" in fields)


def _scan(root: Root, path: str) -> dict[str, str]:
    with root.open(path) as file:
        if os.fstat(file.fileno()).st_size > modinfo.LIMIT:
            raise UnreadableError(f"{path} is larger than the limit of {modinfo.LIMIT // MIB} MiB")
        if path.endswith(".ko"):
            try:
                return modinfo.scan(file.read)
            except ValueError as error:
                raise UnreadableError(f"{path} is damaged: {error}") from None
    outcome = process.run([sys.executable, "-P", modinfo.__file__, str(root.locate(path))], timeout=60)
    if outcome.code:
        cause = outcome.error or outcome.stderr.strip().rpartition("\n")[2].partition(":")[0]
        raise UnreadableError(f"{path} is damaged or cannot be unpacked ({cause})")
    return dict(json.loads(outcome.stdout))


def _signature(root: Root, signature: bytes) -> Literal["none", "not_enrolled", "present"]:
    """DKMS signs with a key that it made itself, which counts only once a person has enrolled it.

    Any other signer is taken on trust: the keys built into a kernel that is not running cannot be listed.
    """
    if not signature:
        return "none"
    try:
        enrolled, certificates = _enrolled_keys(root), _own_certificates(root)
    except UnreadableError:
        return "present"
    if enrolled is None:
        return "present"
    for certificate in certificates:
        # In DER: the certificate's version field, then its serial number, by which a signature names it.
        start = certificate.find(b"\xa0\x03\x02\x01\x02\x02", 0, 32) + 5
        serial = certificate[start : start + 2 + sum(certificate[start + 1 : start + 2])] if start > 4 else b""
        if len(serial) > 8 and serial in signature and certificate not in enrolled:
            return "not_enrolled"
    return "present"


def _enrolled_keys(root: Root) -> bytes | None:
    """Return the certificates that shim and the firmware trust, or None if shim's list is not published."""
    lists = [root.parsed(path, Root.read) for path in _ENROLLED]
    if not any(lists):
        return None
    lists.append(root.parsed(_FIRMWARE_KEYS, Root.read))
    return b"".join(filter(None, lists))


def _own_certificates(root: Root) -> list[bytes]:
    return [certificate for path in _OWN_CERTIFICATES if (certificate := root.read(path))]
