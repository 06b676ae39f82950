"""What the tests do to the guest, and what they ask of it, in an operator's terms."""

import json

from tests.vm import disk

KERNEL_WITHOUT_DRIVER = "6.99.0-1-cloud-amd64"

# Several checks are `unknown` in the first five minutes after a boot. In a time namespace, the kernel adds a day to
# /proc/uptime for one command.
A_DAY_AFTER_BOOT = ("unshare", "--time", "--boottime=86400", "--fork")

_NVIDIA_MODPROBE = b"""\
#!/bin/sh
modprobe nvidia-uvm && rm -f /dev/nvidia-uvm &&
    mknod --mode=666 /dev/nvidia-uvm c "$(sed -n 's/ nvidia-uvm$//p' /proc/devices)" 0
"""


def install_nvidia_modprobe(guest):
    """Add a stand-in for the driver's setuid helper. Without it, doctor finds that nothing creates /dev/nvidia-uvm."""
    guest.run("install", "--mode=4755", "/dev/stdin", "/usr/bin/nvidia-modprobe", input=_NVIDIA_MODPROBE)


def log_xid(guest, code):
    guest.write("/sys/module/nvidia/parameters/xid", str(code))


def loaded_version(guest, module="nvidia"):
    return guest.read(f"/sys/module/{module}/version")


def running_kernel(guest):
    return guest.read("/proc/sys/kernel/osrelease")


def upgrade_driver_on_disk(guest):
    """Replace the modules and libraries while the old module stays loaded, as an unattended upgrade does."""
    guest.run("cp", "--archive", f"{disk.DRIVERS}/{disk.NEWER_DRIVER}/.", "/")
    guest.run("rm", *(f"{disk.LIBRARIES}/{name}.so.{disk.DRIVER}" for name in ("libcuda", "libnvidia-ml")))


def install_kernel_without_driver(guest):
    """Add a copy of the kernel under a higher version and with no modules. grub-mkconfig makes it the first entry."""
    kernel = running_kernel(guest)
    for name in ("vmlinuz", "initrd.img"):
        guest.run("cp", f"/boot/{name}-{kernel}", f"/boot/{name}-{KERNEL_WITHOUT_DRIVER}")
    guest.run("install", "-D", "/dev/null", f"/lib/modules/{KERNEL_WITHOUT_DRIVER}/modules.dep")
    guest.run("update-grub")


def doctor(guest):
    """Return the verdicts of `doctor`, by the name of the check."""
    result = guest.run(*A_DAY_AFTER_BOOT, "nvidia-gpu-exporter", "doctor", "--json", check=False)
    return {check["name"]: check for check in json.loads(result.stdout)["checks"]}


def problems(verdicts):
    return {name: check["status"] for name, check in verdicts.items() if check["status"] in ("fail", "unknown")}


def remediator(guest, *arguments, check=True):
    return guest.run(*A_DAY_AFTER_BOOT, "nvidia-gpu-remediator", *arguments, check=check)


def history(guest):
    return json.loads(remediator(guest, "history", "--json").stdout)["repairs"]
