"""Builds initramfs images, and dates a fixture node's files against its boot."""

import gzip
import time

UPTIME = 86400


def cpio(files):
    data = b""
    for name, content in [*files.items(), ("TRAILER!!!", b"")]:
        numbers = (1, 0o100644, 0, 0, 1, 0, len(content), 0, 0, 0, 0, len(name) + 1, 0)
        data += b"070701" + b"".join(b"%08X" % number for number in numbers) + name.encode() + b"\0"
        data += bytes(-len(data) % 4) + content
        data += bytes(-len(data) % 4)
    return data + bytes(-len(data) % 512)


def module(version):
    return f"\x7fELF\x02\0version={version}\0license=NVIDIA\0".encode()


def initramfs(node, version, age=2 * UPTIME):
    """Gives the node's kernel an image with microcode first, as real ones have. Returns its path."""
    files = {f"usr/lib/modules/{node.kernel}/updates/dkms/nvidia.ko": module(version)} if version else {"init": b"sh"}
    path = f"/boot/initrd.img-{node.kernel}"
    node.write(path, cpio({"kernel/x86/microcode/GenuineIntel.bin": b"x"}) + gzip.compress(cpio(files)), age=age)
    return path


def date_boot(node, module_age):
    """Tells the time of the boot, and how many seconds ago the module was installed."""
    node.write("/proc/stat", f"btime {int(time.time()) - UPTIME}\n")
    for name in ("modules.dep", "updates/dkms/nvidia.ko"):
        node.age(f"/usr/lib/modules/{node.kernel}/{name}", module_age)
