"""Real apt and dpkg, on stand-in packages with Ubuntu's names and dependencies, in a root that passes for Ubuntu."""

import pytest

from tests.lab.host import Host
from tests.repair import roots
from tests.repair.rig import Rig, deb, library, module, standin, toolkit_files
from tests.repair.test_driver_packages import SIGNATURE

pytestmark = pytest.mark.lab

KERNEL, NEXT, NEWEST = "6.8.0-50-generic", "6.8.0-52-generic", "6.8.0-60-generic"
DRIVER, NEWER = "580.95.05", "580.126.09"
SERIES, COMMON = "linux-modules-nvidia-580-server", "nvidia-kernel-common-580-server"


@pytest.fixture
def rig():
    with Host(roots.bookworm(), systemd=True) as host:
        rig = Rig(host, kernel=KERNEL)
        rig.shell("rm -r /usr/bin/containerd /etc/containerd /lib/modules/*")
        rig.put({"/etc/os-release": 'ID=ubuntu\nID_LIKE=debian\nVERSION_ID="24.04"\n'})
        toolkit = deb("nvidia-container-toolkit", "1.17.8", toolkit_files())
        rig.publish(kernel(KERNEL), *userland(DRIVER), toolkit)
        rig.shell("sed -i 's/ main$/ main non-free/' /etc/apt/sources.list")
        rig.publish(deb("linux-image-generic", "6.8.0", {}, Depends=f"linux-image-{KERNEL}"))
        apt_install(rig, "linux-image-generic", "nvidia-container-toolkit")
        yield rig


def apt_install(rig, *names):
    rig.shell(f"apt-get update; apt-get install --yes {' '.join(names)}")


def kernel(release):
    return deb(f"linux-image-{release}", "6.8.0", {f"/boot/vmlinuz-{release}": "", f"/lib/modules/{release}/x": ""})


def userland(version):
    common, compute = f"{COMMON} (= {version}-1)", f"libnvidia-compute-580-server (= {version}-1)"
    libraries = library("libcuda", version) | library("libnvidia-ml", version)
    return [
        deb(COMMON, version, {}),
        deb("libnvidia-compute-580-server", version, libraries, Depends=common),
        deb("nvidia-utils-580-server", version, {"/usr/bin/nvidia-smi": standin("nvidia-smi")}, Depends=compute),
        deb("nvidia-headless-no-dkms-580-server", version, {}, Depends=compute),
    ]


def signed(release, version):
    """Return a kernel's signed module, and the metapackage as it is while that kernel is the newest."""
    (content,) = module(version, release).values()
    files = {f"/lib/modules/{release}/kernel/nvidia-580srv/nvidia.ko": content.encode() + SIGNATURE}
    pins = f"{COMMON} (<= {version}-1), {COMMON} (>= {version})"
    provides = f"nvidia-dkms-580-server (= {version}-1)"
    abi = release.removesuffix("-generic").replace("-", ".")
    return [
        deb(f"{SERIES}-{release}", abi, files, Depends=f"linux-image-{release}, {pins}"),
        deb(f"{SERIES}-generic", abi, {}, Depends=f"{SERIES}-{release}", Provides=provides),
    ]


def turn_on_secure_boot(rig):
    rig.put({"/sys/module/module/parameters/sig_enforce": "Y\n"})


def has(rig, package):
    status = rig.host.run("dpkg-query", "--show", "--showformat=${db:Status-Status}", package, check=False)
    return status.stdout == "installed"


def test_secure_boot_gets_signed_modules_and_never_a_kernel_or_another_driver(rig):
    turn_on_secure_boot(rig)
    rig.publish(*signed(KERNEL, DRIVER), kernel(NEXT), *signed(NEXT, DRIVER))

    said = rig.remediator("install", "--yes")

    assert f"would add a kernel (linux-image-{NEXT})" in said
    assert [has(rig, f"{SERIES}-{name}") for name in (KERNEL, "generic", NEXT)] == [True, False, False]

    apt_install(rig, f"linux-image-{NEXT}")
    assert "Repaired and verified" in rig.remediator("apply", "--yes")
    assert [has(rig, f"{SERIES}-{name}") for name in (KERNEL, "generic", NEXT)] == [True, True, True]

    rig.publish(kernel(NEWEST), *userland(NEWER), *signed(NEWEST, NEWER))
    apt_install(rig, f"linux-image-{NEWEST}")
    said = rig.remediator("apply", "--yes", status=1)
    assert f"is built for driver {NEWER}, and this node's is {DRIVER}. No package was changed" in said
    assert f"install --expect.driver={NEWER}" in said
    assert not has(rig, f"{SERIES}-{NEWEST}")

    assert "The rest needs a reboot" in rig.remediator("install", "--yes", f"--expect.driver={NEWER}", status=3)
    assert has(rig, f"{SERIES}-{NEWEST}")


def test_a_dkms_module_that_secure_boot_rejects_gives_way_to_the_signed_one(rig):
    dkms = deb("nvidia-dkms-580-server", DRIVER, module(DRIVER, KERNEL))
    metapackage = deb("nvidia-driver-580-server", DRIVER, {}, Depends="nvidia-dkms-580-server, nvidia-utils-580-server")
    rig.publish(dkms, metapackage, *signed(KERNEL, DRIVER))
    apt_install(rig, "nvidia-driver-580-server")
    turn_on_secure_boot(rig)

    assert "Repaired and verified" in rig.remediator("apply", "--yes")

    assert [has(rig, name) for name in ("nvidia-dkms-580-server", f"{SERIES}-generic")] == [False, True]
    assert "nvidia" not in rig.shell("apt-get --simulate autoremove")


def test_headers_that_would_bring_a_kernel_are_not_installed(rig):
    headers = deb(f"linux-headers-{KERNEL}", "6.8.0", {}, Depends=f"linux-image-{NEXT}")
    rig.publish(kernel(NEXT), headers, deb("nvidia-driver-580-server", DRIVER, {}))

    said = rig.remediator("install", "--yes", status=1)

    assert f"would add a kernel (linux-image-{NEXT})" in said
    assert not has(rig, "nvidia-driver-580-server")
