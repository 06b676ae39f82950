"""Images baked with real apt and DKMS, then booted by real systemd. The packages, GPUs and kubelet are stand-ins."""

import hashlib

import pytest

from remediator.plan.provision import labels, units
from tests.lab.host import Host
from tests.repair import roots
from tests.repair.rig import NEW_KEY, SOURCES_FILE, Link, Rig, deb, library, standin

pytestmark = pytest.mark.lab

VERSION = "535.100.01"
KUBELET = "[Service]\nExecStart=/bin/sleep infinity\n"
# Each lists one GPU less while /broken exists.
AMD_SMI = '#!/bin/sh\n[ -e /sys/module/amdgpu ] || exit 255\necho "GPU: 0"\n[ -e /broken ] || echo "GPU: 1"\n'
NVIDIA_SMI = standin("nvidia-smi").replace("case $1 in", '[ "$1" != -L ] || [ ! -e /broken ] || gpus=0:1\ncase $1 in')
AMD_MODPROBE = """\
#!/bin/sh
[ "$1" = amdgpu ] && [ -e "/lib/modules/$(cat /proc/sys/kernel/osrelease)/updates/dkms/amdgpu.ko" ] || exit 1
mkdir /sys/module/amdgpu
for home in /sys/bus/pci/devices/*; do ln -s ../../drivers/amdgpu "$home/driver"; done
"""


def dkms_source(name):
    """Files and scripts of a package that leaves the building to us, as one does that knows only `uname -r`."""
    home = f"/usr/src/{name}-{VERSION}"
    files = {
        f"{home}/{name}.c": f'#include <linux/module.h>\nMODULE_LICENSE("NVIDIA");\nMODULE_VERSION("{VERSION}");\n',
        f"{home}/Makefile": f"obj-m := {name}.o\n",
        f"{home}/dkms.conf": f"PACKAGE_NAME={name}\nPACKAGE_VERSION={VERSION}\nBUILT_MODULE_NAME[0]={name}\n"
        "DEST_MODULE_LOCATION[0]=/updates/dkms\nAUTOINSTALL=yes\n",
    }
    return files, {"./postinst": f"#!/bin/sh\nexec dkms add {name}/{VERSION}\n"}


def nvidia(rig):
    rig.publish_driver(VERSION)
    smi = deb("nvidia-smi", VERSION, {"/usr/bin/nvidia-smi": NVIDIA_SMI})
    rig.publish(deb("nvidia-kernel-dkms", VERSION, *dkms_source("nvidia")), smi)
    rig.publish_toolkit("1.17.8")
    return ["--vendor=nvidia"]


def vgpu(rig):
    rig.publish()
    rig.publish_toolkit("1.17.8")
    files, scripts = dkms_source("nvidia")
    files |= {"/usr/bin/nvidia-smi": NVIDIA_SMI, **library("libcuda", VERSION), **library("libnvidia-ml", VERSION)}
    path = f"/srv/nvidia-linux-grid-535_{VERSION}_amd64.deb"
    rig.put({path: deb("nvidia-linux-grid-535", VERSION, files, scripts)[2]})
    return ["--vendor=nvidia", f"--driver-package={path}"]


def amd(rig):
    """Under Ubuntu's name, with signed copies of AMD's two repositories."""
    archived = (f"linux-modules-extra-{rig.kernel}", "libdrm-amdgpu1", "python3-yaml")
    rig.publish(*(deb(name, "99", {}) for name in archived))
    rig.put(
        {
            "/etc/os-release": 'ID=ubuntu\nID_LIKE=debian\nVERSION_ID="24.04"\n',
            "/usr/local/sbin/modprobe": AMD_MODPROBE,
            "/usr/local/sbin/rig-hardware": standin("hardware").replace("0x10de", "0x1002"),
            SOURCES_FILE: "version: 1\nmirrors:\n  https://repo.radeon.com: file:///srv/radeon\n",
        }
    )
    rig.shell("sed -i 's/ main$/ main non-free/' /etc/apt/sources.list; sed -i s/0x27b8/0x74a1/ /var/lib/rig/devices")
    rig.shell(f"mkdir -p /srv/radeon/rocm; {NEW_KEY} >/srv/radeon/rocm/rocm.gpg.key")
    for tree, (name, stanza, data) in {
        "/srv/radeon/amdgpu/30.30/ubuntu": deb("amdgpu-dkms", VERSION, *dkms_source("amdgpu")),
        "/srv/radeon/rocm/apt/7.2": deb("amd-smi-lib", "26.2", {"/opt/rocm/bin/amd-smi": AMD_SMI}),
    }.items():
        suite, index = f"{tree}/dists/noble", "main/binary-amd64/Packages"
        listed = f"{hashlib.sha256(stanza.encode()).hexdigest()} {len(stanza)} {index}"
        release = f"Suite: noble\nDate: Mon, 01 Jan 2024 00:00:00 UTC\nSHA256:\n {listed}\n"
        rig.put({f"{tree}/{name}": data, f"{suite}/{index}": stanza, f"{suite}/Release": release})
        rig.shell(f"gpg --clearsign -o {suite}/InRelease {suite}/Release")
    return ["--vendor=amd"]


@pytest.fixture
def rig():
    with Host(roots.bookworm(), systemd=True) as host:
        rig = Rig(host, nouveau=True)
        rig.put(
            {
                f"/boot/vmlinuz-{rig.kernel}": "",
                f"/lib/modules/{rig.kernel}/modules.dep": "",
                "/etc/systemd/system/kubelet.service": KUBELET,
                "/etc/systemd/system/multi-user.target.wants/kubelet.service": Link("../kubelet.service"),
            }
        )
        # Until its next boot it is the builder: no GPU, and a kernel that is not the image's.
        rig.shell("rm -r /sys/bus/pci/devices/*; echo 6.17.0-builder >/run/rig/osrelease")
        yield rig


def kubelet_after_a_boot(host):
    host.reboot()
    return host.run("systemctl", "is-active", "kubelet", check=False).stdout.strip()


def first_boot_log(host):
    return host.run("journalctl", "--boot", "--unit", units.FIRST_BOOT).stdout


def bake(rig, flags):
    """And once more, which must change nothing."""
    command = ("install", "--bake", "--yes", "--sources", SOURCES_FILE, *flags)
    rig.remediator(*command)
    assert rig.shell("ls /sys/module; touch /stamp") == ""
    assert rig.remediator(*command) == "Nothing to do.\n"
    assert rig.shell("find /boot /etc /opt /usr /var/cache/apt /var/lib -newer /stamp") == ""


@pytest.mark.parametrize(("publish", "model"), [(nvidia, "L4"), (amd, "MI300X")], ids=["nvidia", "amd"])
def test_the_kubelet_starts_only_after_the_probe_has_passed(rig, publish, model):
    host = rig.host
    if publish is amd:
        host.run("rm", "/var/lib/rig/nouveau")
    bake(rig, publish(rig))

    host.run("touch", "/broken")
    assert kubelet_after_a_boot(host) == "inactive"
    assert "Only 1 of 2 GPUs are listed" in first_boot_log(host)
    assert "Only 1 of 2 GPUs are listed" in rig.remediator("install", "--yes", status=1)

    host.run("rm", "/broken")
    assert kubelet_after_a_boot(host) == "active", first_boot_log(host)
    assert f"/model={model}\n" in host.read(labels.PATH)
    assert host.exists("/etc/cdi/nvidia.yaml") is (publish is nvidia)
    assert ("nvidia-container-runtime" in host.run("containerd", "config", "dump").stdout) is (publish is nvidia)

    # A node that breaks later keeps its kubelet, which runs the pods that repair it. A clone of its disk does not.
    host.run("touch", "/broken")
    assert kubelet_after_a_boot(host) == "active"
    proof = f"/var/lib/nvidia-gpu-remediator/proved-{host.read('/etc/machine-id').strip()}"
    host.run("mv", proof, f"{proof[:-32]}{'1' * 32}")  # the lab keeps the machine id, so the proof becomes another's
    assert kubelet_after_a_boot(host) == "inactive"


def test_a_licensed_driver_is_baked_from_its_file(rig):
    bake(rig, vgpu(rig))
    assert kubelet_after_a_boot(rig.host) == "active", first_boot_log(rig.host)


def test_in_a_chroot_no_command_is_handed_to_the_builders_systemd(rig):
    asked = "from remediator.execute.machine import Machine, Path; print(Machine(Path('/')).has_systemd)"
    inside = 'for d in /*/; do mount --rbind --mkdir $d /image$d; done; chroot /image "$@"'
    python = rig.host.run("sh", "-c", "dirname $(command -v nvidia-gpu-remediator)").stdout.strip() + "/python"
    assert rig.host.run(python, "-c", asked).stdout == "True\n"
    assert rig.host.run("unshare", "--mount", "sh", "-ec", inside, "sh", python, "-c", asked).stdout == "False\n"
