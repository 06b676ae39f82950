"""Gives a lab host stand-ins for what needs a GPU, or what Debian does not package. Everything else in it is real.

rig = Rig(host)                   two GPUs on the bus, and modprobe and rmmod that load nothing
rig.publish_driver("535.1.1")     Debian's driver packages, in a local archive that replaces the mirror
rig.provision("535.1.1")          or a healthy node at once: that driver installed and loaded, the toolkit, CDI
"""

import hashlib
import io
import tarfile
from pathlib import Path

from tests.lab.process import wait_for

GPUS = ("0000:3b:00.0", "0000:5e:00.0")
L4, H100, V100, NVSWITCH = 0x27B8, 0x2330, 0x1DB4, 0x22A3
LIB = "/usr/lib/x86_64-linux-gnu"
SOURCES_FILE = "/etc/rig-sources.yaml"
DRIVER_PACKAGES = ("nvidia-driver", "nvidia-kernel-dkms", "nvidia-smi", "libcuda1", "libnvidia-ml1")

_STANDINS = Path(__file__).parent / "standins"
_ARCHIVE, _TOOLKIT = "/srv/debian", "/srv/toolkit"
_BOOT_UNIT = """\
[Unit]
DefaultDependencies=no
Before=sysinit.target

[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=/usr/local/sbin/rig-hardware

[Install]
WantedBy=sysinit.target
"""
HOLDER_UNIT = (
    "[Service]\nExecStart=/bin/sh -c 'exec sleep infinity </dev/nvidia0'\n[Install]\nWantedBy=multi-user.target\n"
)
_SOURCE = """\
#include <linux/module.h>
MODULE_LICENSE("NVIDIA");
MODULE_VERSION("{version}");
"""
_DKMS_CONF = """\
PACKAGE_NAME=nvidia
PACKAGE_VERSION={version}
BUILT_MODULE_NAME[0]=nvidia
DEST_MODULE_LOCATION[0]=/updates/dkms
AUTOINSTALL=yes
"""


class Link(str):
    """As a file's content: a symbolic link to this."""


def standin(name):
    return (_STANDINS / name).read_text()


def library(name, version):
    return {f"{LIB}/{name}.so.{version}": "\x7fELF\x02", f"{LIB}/{name}.so.1": Link(f"{name}.so.{version}")}


def module(version, kernel, licence="NVIDIA"):
    fields = f"\x7fELF\x02\0version={version}\0license={licence}\0vermagic={kernel} SMP\0"
    return {f"/lib/modules/{kernel}/updates/nvidia.ko": fields}


def toolkit_files():
    return {
        "/usr/bin/nvidia-ctk": standin("nvidia-ctk"),
        "/usr/bin/nvidia-container-runtime": '#!/bin/sh\nexec runc "$@"\n',
    }


class Rig:
    def __init__(self, host, *, device=L4, switches=False, nouveau=False, kernel=None):
        self.host = host
        real = host.run("ls", "/lib/modules", check=False).stdout.split()
        self.kernel = kernel or (real[0] if real else "6.1.0-1-amd64")
        self._index = {}
        devices = [f"{address} {device:#x} 0x030200\n" for address in GPUS]
        self.put(
            {
                "/var/lib/rig/kernel": f"{self.kernel}\n",
                "/var/lib/rig/devices": "".join(devices) + f"0000:05:00.0 {NVSWITCH:#x} 0x068000\n" * switches,
                **({"/var/lib/rig/nouveau": ""} if nouveau else {}),
                "/usr/local/sbin/rig-hardware": standin("hardware"),
                "/usr/local/sbin/modprobe": standin("modprobe"),
                "/usr/local/sbin/rmmod": standin("rmmod"),
                "/etc/systemd/system/rig.service": _BOOT_UNIT,
                "/etc/systemd/system/sysinit.target.wants/rig.service": Link("../rig.service"),
                "/dev/kmsg": "6,1,1000,-;Linux version\n",
            }
        )
        host.run("rig-hardware")

    def put(self, files):
        """A file that starts with #! is made executable."""
        self.host.run("tar", "-x", "--keep-directory-symlink", "-C", "/", input=_tar(files, parents=False), text=False)

    def shell(self, script, **options):
        return self.host.run("sh", "-ec", script, **options).stdout

    def remediator(self, *words, status=0, **options):
        done = self.host.run("nvidia-gpu-remediator", *words, check=False, **options)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr

    def finished(self):
        """The history, once its last repair has ended."""

        def ended():
            history = self.remediator("history")
            return history.splitlines()[-1].split()[2] in ("succeeded", "failed") and history

        return wait_for("the repair to end", ended)

    def xid(self, code):
        line = f"4,$(wc -l </dev/kmsg)0,$(date +%s%N | cut -c6-16),-;NVRM: Xid (PCI:0000:3b:00): {code}, pid=1, name=x"
        self.shell(f'echo "{line}" >>/dev/kmsg')

    def provision(self, version):
        self.publish_driver(version)
        self.shell(
            f"sed -i 's/ main$/ main non-free/' /etc/apt/sources.list; apt-get update; {self.apt_install(version)}"
        )
        self.put(toolkit_files())
        self.shell("modprobe nvidia; nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml; nvidia-ctk system links")

    def apt_install(self, version):
        return f"apt-get install --yes {' '.join(f'{name}={version}-1' for name in DRIVER_PACKAGES)}"

    def publish_driver(self, version, *, dkms=False):
        """With `dkms`, the module is source that the host's real DKMS compiles against its real headers."""
        source = f"/usr/src/nvidia-{version}"
        built = {
            f"{source}/nvidia.c": _SOURCE.format(version=version),
            f"{source}/Makefile": "obj-m := nvidia.o\n",
            f"{source}/dkms.conf": _DKMS_CONF.format(version=version),
        }
        scripts = {
            "./postinst": f"#!/bin/sh\nexec dkms install --force nvidia/{version} -k {self.kernel}\n",
            "./prerm": f"#!/bin/sh\ndkms remove nvidia/{version} --all || true\n",
        }
        if not dkms:  # A real package runs depmod, which likewise shows when the module came.
            built = module(version, self.kernel)
            scripts = {"./postinst": f"#!/bin/sh\ntouch {' '.join(built)}\n"}
        self.publish(
            deb("nvidia-driver", version, {}),
            deb("nvidia-kernel-dkms", version, built, scripts),
            deb("nvidia-smi", version, {"/usr/bin/nvidia-smi": standin("nvidia-smi")}),
            deb("libcuda1", version, library("libcuda", version)),
            deb("libnvidia-ml1", version, library("libnvidia-ml", version)),
        )

    def publish(self, *debs):
        """Into the non-free component of an archive that apt takes for Debian's, with only main switched on."""
        first = not self._index
        self._index |= {name: stanza for name, stanza, _ in debs}
        files = {f"{_ARCHIVE}/{name}": data for name, _, data in debs}
        for component in ("main", "contrib", "non-free", "non-free-firmware"):
            index = "\n".join(self._index.values()) if component == "non-free" else ""
            files[f"{_ARCHIVE}/dists/stable/{component}/binary-amd64/Packages"] = index
        if first:
            options = "trusted=yes signed-by=/usr/share/keyrings/debian-archive-keyring.gpg"
            files["/etc/apt/sources.list"] = f"deb [{options}] copy:{_ARCHIVE} stable main\n"
            self.shell("rm -rf /var/lib/apt/lists/* /etc/apt/sources.list.d/*")
        self.put(files)
        self.shell("rm -f /var/cache/apt/archives/*.deb")

    def publish_toolkit(self, version):
        """A signed copy of NVIDIA's repository, and a --sources file that names it as the mirror. Needs gpg."""
        name, stanza, data = deb("nvidia-container-toolkit", version, toolkit_files())
        tree = f"{_TOOLKIT}/stable/deb/amd64"
        release = f"Date: Mon, 01 Jan 2024 00:00:00 UTC\nSHA256:\n {_sha256(stanza.encode())} {len(stanza)} Packages\n"
        mirror = f"version: 1\nmirrors:\n  https://nvidia.github.io/libnvidia-container: file://{_TOOLKIT}\n"
        self.put({f"{tree}/{name}": data, f"{tree}/Packages": stanza, f"{tree}/Release": release, SOURCES_FILE: mirror})
        self.shell(f"{NEW_KEY} >{_TOOLKIT}/gpgkey; gpg --clearsign -o {tree}/InRelease {tree}/Release")


NEW_KEY = "gpg --batch --passphrase '' --quick-generate-key lab@example.com rsa2048 sign 2>&-; gpg --armor --export"


def deb(name, version, files, scripts=None, **fields):
    """Its file name, its stanza in an index, and its bytes."""
    control = f"Package: {name}\nVersion: {version}-1\nArchitecture: amd64\nMaintainer: lab\nDescription: stand-in\n"
    control += "".join(f"{field}: {value}\n" for field, value in fields.items())
    members = {
        "debian-binary": b"2.0\n",
        "control.tar": _tar({"./control": control, **(scripts or {})}, parents=False),
        "data.tar": _tar(files, parents=True),
    }
    data = b"!<arch>\n" + b"".join(
        f"{member:<16}{0:<12}{0:<6}{0:<6}{100644:<8}{len(body):<10}`\n".encode() + body
        for member, body in members.items()
    )
    file = f"{name}_{version}.deb"
    return file, f"{control}Filename: ./{file}\nSize: {len(data)}\nSHA256: {_sha256(data)}\n", data


def _sha256(data):
    return hashlib.sha256(data).hexdigest()


def _tar(files, *, parents):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=tarfile.GNU_FORMAT) as archive:
        for directory in sorted({parent for path in files for parent in Path(path).parents} if parents else ()):
            entry = tarfile.TarInfo(f".{directory}")
            entry.type, entry.mode = tarfile.DIRTYPE, 0o755
            archive.addfile(entry)
        for path, content in files.items():
            data = content.encode() if isinstance(content, str) else content
            entry = tarfile.TarInfo(f".{path}" if path.startswith("/") else path)
            entry.mode, entry.size = (0o755 if data.startswith(b"#!") else 0o644), len(data)
            if isinstance(content, Link):
                entry.type, entry.linkname, entry.size = tarfile.SYMTYPE, content, 0
            archive.addfile(entry, io.BytesIO(data))
    return buffer.getvalue()
