"""Real dnf, zypper and rpm, on stand-in packages in a root that passes for Rocky Linux or openSUSE Leap."""

import re

import pytest

from remediator.plan.packages.managers import DNF, ZYPPER
from tests.lab.host import Host
from tests.repair import roots
from tests.repair.rig import (
    H100,
    HOLDER_UNIT,
    L4,
    LIB,
    NEW_KEY,
    SOURCES_FILE,
    V100,
    Link,
    Rig,
    library,
    module,
    standin,
)

pytestmark = pytest.mark.lab

KERNEL = "5.14.0-1.el9.x86_64"
RUNNING, NEWER = "5.14.0", "5.14.9"  # the versions of two kernels' packages
LAST_FOR_VOLTA, NEWEST = "580.95.05", "590.44.01"
CUDA = "https://developer.download.nvidia.com/compute/cuda/repos"
TOOLKIT = "https://nvidia.github.io/libnvidia-container"
MIRRORS = f"""\
version: 1
mirrors:
  {CUDA}: file:///srv/cuda
  {TOOLKIT}: file:///srv/toolkit
  https://download.nvidia.com/opensuse/leap: file:///srv/leap
"""
STREAM = """\
---
document: modulemd
version: 2
data:
  name: nvidia-driver
  stream: {stream}
  version: 1
  context: c0ffee42
  arch: x86_64
  summary: stand-in
  description: stand-in
  license: {{module: [MIT]}}
  artifacts: {{rpms: {rpms}}}
...
"""


@pytest.fixture
def host():
    with Host(roots.trixie(), systemd=True) as host:
        yield host


def disguise(host, system, version, **hardware):
    rig = Rig(host, kernel=KERNEL, **hardware)
    rig.shell("rm -r /var/lib/dpkg/status /usr/bin/containerd /etc/containerd /etc/apt/sources.list")
    release = f"ID={system}\nVERSION_ID={version}\nPLATFORM_ID=platform:el{version[0]}\n"
    rig.put(
        {
            "/usr/lib/os-release": release,
            SOURCES_FILE: MIRRORS,
            "/etc/dnf/vars/releasever": version.partition(".")[0],
            "/etc/dnf/plugins/local.conf": "[main]\nenabled=0\n",  # Debian turns it on, and it breaks every install
        }
    )
    return rig


def publish(rig, repository, *packages, release="1", architecture="noarch"):
    """Each package is a name, a version, its files and further lines of its spec. One rpmbuild makes them all."""
    spec = f"Name: all\nVersion: 1\nRelease: {release}\nSummary: x\nLicense: MIT\nBuildArch: {architecture}\n"
    spec += "%description\n"
    specs = {}
    for name, version, files, *lines in packages:
        tree = f"/build{repository}/{version}"
        rig.put({f"{tree}/.keep": "", **{f"{tree}{path}": content for path, content in files.items()}})
        header = "".join(f"{line}\n" for line in lines if not line.startswith("%"))
        scripts = "".join(f"{line}\n" for line in lines if line.startswith("%"))
        section = (
            f"%package -n {name}\nVersion: {version}\nSummary: x\nAutoReqProv: no\n{header}%description -n {name}\n"
        )
        specs[tree] = specs.get(tree, spec) + section + scripts + "\n".join([f"%files -n {name}", *files, ""])
    for tree, text in specs.items():
        rig.put({"/build/spec": f"{text}%install\ncp -a {tree}/. %{{buildroot}}\nrm %{{buildroot}}/.keep\n"})
        defines = (f"_rpmdir {repository}", "__os_install_post %nil", "_unpackaged_files_terminate_build 0")
        rig.host.run("rpmbuild", "-bb", *(f"--define={define}" for define in defines), "/build/spec")
    rig.host.run("createrepo_c", repository)


def libraries(version):
    return library("libcuda", version) | library("libnvidia-ml", version)


def kernel_packages(version):
    """Return a kernel's packages, with the dependencies that they have on RHEL 9 and 10."""
    several = "Provides: installonlypkg(kernel)"
    requires = [f"Requires: kernel-{part} = {version}" for part in ("core", "devel")]
    return [
        ("kernel-core", version, {}, several),
        ("kernel-devel", version, {f"/lib/modules/{version}-1.el9.x86_64/build": Link("/usr/src")}, several),
        ("kernel-devel-matched", version, {}, *requires),
    ]


def enterprise_repositories(rig, major, *extra):
    toolkit = {"/usr/bin/nvidia-ctk": standin("nvidia-ctk")}
    base = [
        ("epel-release", "1", {}, "Provides: /bin/sh"),
        ("dkms", "1", {}, "Requires: (kernel-devel-matched if kernel-core)"),
        ("python3-dnf-plugin-versionlock", "1", {}),
    ]
    kernels = [*kernel_packages(RUNNING), *kernel_packages(NEWER)]
    publish(rig, "/srv/base", *kernels, release="1.el9", architecture="x86_64")
    rig.host.run("rpm", "--install", f"/srv/base/x86_64/kernel-core-{KERNEL}.rpm")
    publish(rig, "/srv/base", *base, ("nvidia-container-toolkit", "1", toolkit))
    tree, streams = f"/srv/cuda/rhel{major}/x86_64", ""
    fabric = {
        "/usr/bin/nv-fabricmanager": "#!/bin/sh\n",
        "/lib/systemd/system/nvidia-fabricmanager.service": HOLDER_UNIT,
    }
    packages = []
    for version, stream, kmod in ((LAST_FOR_VOLTA, "580-dkms", "latest"), (NEWEST, "open-dkms", "open")):
        licence = "NVIDIA" if kmod == "latest" else "Dual MIT/GPL"
        driver = [
            ("nvidia-driver", version, {}, "Epoch: 3", *extra),
            ("nvidia-driver-cuda", version, {"/usr/bin/nvidia-smi": standin("nvidia-smi")}, "Epoch: 3",
             f"Requires: nvidia-driver-cuda-libs = 3:{version}"),
            ("nvidia-driver-cuda-libs", version, libraries(version), "Epoch: 3"),
            (f"kmod-nvidia-{kmod}-dkms", version, module(version, KERNEL, licence), "Epoch: 3"),
        ]  # fmt: skip
        packages += [*driver, ("nvidia-fabricmanager", version, fabric)]
        streams += STREAM.format(stream=stream, rpms=[f"{name}-3:{version}-1.noarch" for name, *_ in driver])
    publish(rig, tree, *packages)
    section = "[{}]\nname=stand-in\nbaseurl={}\ngpgcheck=0\n".format
    rig.put(
        {
            "/build/modules.yaml": streams,
            "/etc/yum.repos.d/base.repo": section("base", "file:///srv/base"),
            f"{tree}/cuda-rhel{major}.repo": section(f"cuda-rhel{major}-x86_64", f"{CUDA}/rhel{major}/x86_64"),
            "/srv/toolkit/stable/rpm/nvidia-container-toolkit.repo": section("nvidia-container-toolkit", TOOLKIT),
        }
    )
    rig.host.run("createrepo_c", "/srv/toolkit")
    if major < 10:
        rig.host.run("modifyrepo_c", "--mdtype=modules", "/build/modules.yaml", f"{tree}/repodata")


def version_of(rig, package):
    return rig.host.run("rpm", "--query", "--queryformat=%{VERSION}", package).stdout


def heals_a_deleted_library(rig, version):
    rig.host.run("rm", f"{LIB}/libcuda.so.{version}")
    rig.remediator("apply", "--yes")
    assert rig.host.exists(f"{LIB}/libcuda.so.{version}")
    assert rig.remediator("apply", "--yes") == "Nothing to do.\n"


def test_dnf_takes_the_open_stream_with_fabric_manager_and_heals_it(host):
    rig = disguise(host, "rocky", "9.4", device=H100, switches=True)
    enterprise_repositories(rig, 9)
    assert "kernel-core" in host.run("dnf", "--assumeno", "install", "dkms", check=False).stdout

    rig.remediator("install", "--yes", "--sources", SOURCES_FILE)

    assert [version_of(rig, name) for name in ("kernel-core", "kernel-devel-matched")] == [RUNNING, RUNNING]
    assert [version_of(rig, name) for name in ("kmod-nvidia-open-dkms", "nvidia-fabricmanager")] == [NEWEST, NEWEST]
    heals_a_deleted_library(rig, NEWEST)

    rig.remediator("install", "--yes", "--sources", SOURCES_FILE, "--expect.driver=575", status=1)  # no such stream
    assert "stream=open-dkms" in host.read("/etc/dnf/modules.d/nvidia-driver.module")


def test_dnf_locks_volta_to_its_last_branch_where_there_are_no_streams(host):
    rig = disguise(host, "almalinux", "10.0", device=V100)
    enterprise_repositories(rig, 10)

    rig.remediator("install", "--yes", "--sources", SOURCES_FILE)
    assert version_of(rig, "kernel-core") == RUNNING
    host.run("dnf", "--assumeyes", "upgrade")

    assert version_of(rig, "nvidia-driver") == LAST_FOR_VOLTA


@pytest.mark.parametrize("version", ["9.4", "10.0"])
def test_dnf_finds_the_newest_branch_of_a_range_and_stays_on_it(host, version):
    rig = disguise(host, "rocky", version, device=L4)
    enterprise_repositories(rig, int(version.partition(".")[0]))

    rig.remediator("install", "--yes", "--sources", SOURCES_FILE, "--module=proprietary", "--max-branch=589")
    host.run("dnf", "--assumeyes", "upgrade")

    assert version_of(rig, "nvidia-driver") == LAST_FOR_VOLTA


def test_dnf_installs_nothing_where_the_driver_would_bring_a_kernel(host):
    rig = disguise(host, "rocky", "9.4", device=L4)
    enterprise_repositories(rig, 9, f"Requires: kernel-core >= {NEWER}")

    said = rig.remediator("install", "--yes", "--sources", SOURCES_FILE, status=1)

    assert "would add a kernel (kernel-core)" in said
    assert rig.shell("rpm --query --all --queryformat '%{NAME}\\n' | sort") == "epel-release\nkernel-core\n"


def test_zypper_installs_nothing_where_the_driver_would_bring_a_kernel(host):
    rig = disguise(host, "opensuse-leap", "15.6", device=L4)
    leap = "/srv/leap/15.6"
    publish(
        rig,
        leap,
        ("nvidia-open-driver-G06-signed-kmp-meta", LAST_FOR_VOLTA, {}, f"Requires: kernel-default >= {NEWER}"),
        ("nvidia-compute-utils-G06", LAST_FOR_VOLTA, {}),
        *(("kernel-default", version, {}, "Provides: multiversion(kernel)") for version in (RUNNING, NEWER)),
    )
    rig.shell(f"rpm --install {leap}/noarch/kernel-default-{RUNNING}-1.noarch.rpm")
    rig.shell(f"{NEW_KEY} >{leap}/repodata/repomd.xml.key; gpg --armor --detach-sign {leap}/repodata/repomd.xml")
    rig.put({"/etc/zypp/zypp.conf": "[main]\nmultiversion = provides:multiversion(kernel)\n"})

    said = rig.remediator("install", "--yes", "--sources", SOURCES_FILE, status=1)

    assert "would add a kernel (kernel-default" in said
    assert rig.shell("rpm --query --all | grep -v ^gpg-pubkey") == f"kernel-default-{RUNNING}-1.noarch\n"


def test_dnf_and_zypper_find_a_name_under_every_branch(host):
    rig = disguise(host, "rocky", "9.4")
    publish(rig, "/srv/site", ("site-580", "580.1", {}), ("site-620", "620.1", {}), ("other-620", "620.1", {}))
    entry = "[site]\nname=site\nbaseurl=file:///srv/site\ngpgcheck=0\n"
    rig.put({"/etc/yum.repos.d/site.repo": entry, "/etc/zypp/repos.d/site.repo": entry})

    for tool in (DNF, ZYPPER):
        printed = host.run(*tool.offers, tool.search_term("site-<branch>")).stdout
        assert sorted(re.findall(tool.offer, printed, re.M)) == [("site-580", "580.1-1"), ("site-620", "620.1-1")]


def test_a_failed_script_is_noticed_although_dnf_succeeds(host):
    rig = disguise(host, "rocky", "9.4", device=V100)
    enterprise_repositories(rig, 9, "%post -n nvidia-driver\nexit 1")

    said = rig.remediator("install", "--yes", "--sources", SOURCES_FILE, status=1)

    assert "although dnf reported success: warning: %post(nvidia-driver-3:580.95.05-1.noarch)" in said
    assert version_of(rig, "nvidia-driver") == LAST_FOR_VOLTA


def test_zypper_installs_from_a_signed_repository_and_drops_a_dead_one(host):
    rig = disguise(host, "opensuse-leap", "15.6", device=L4)
    version, leap, toolkit = LAST_FOR_VOLTA, "/srv/leap/15.6", "/srv/toolkit/stable/rpm/x86_64"
    publish(
        rig,
        leap,
        ("nvidia-open-driver-G06-signed-kmp-meta", version, module(version, KERNEL, "Dual MIT/GPL")),
        (
            "nvidia-compute-utils-G06",
            version,
            {"/usr/bin/nvidia-smi": standin("nvidia-smi")},
            "Requires: nvidia-compute-G06",
        ),
        ("nvidia-compute-G06", version, libraries(version)),
        ("libnvidia-cfg", "1", {}),
        ("base", "1", {}),  # zypper cannot read a database that has become empty
    )
    rig.shell(f"rpm --install {leap}/noarch/*-1-1.noarch.rpm")
    rig.shell(f"mkdir /srv/toolkit; {NEW_KEY} | tee /srv/toolkit/gpgkey >{leap}/repodata/repomd.xml.key")
    host.run("gpg", "--armor", "--detach-sign", f"{leap}/repodata/repomd.xml")

    said = rig.remediator("install", "--yes", "--sources", SOURCES_FILE, status=1)

    assert "/etc/zypp/repos.d/nvidia-container-toolkit.repo is undone" in said
    assert rig.shell("ls /etc/zypp/repos.d") == "nvidia-gfx.repo\n"

    publish(rig, toolkit, ("nvidia-container-toolkit", "1.17.8", {"/usr/bin/nvidia-ctk": standin("nvidia-ctk")}))
    rig.shell(f"gpg --armor --detach-sign {toolkit}/repodata/repomd.xml")
    rig.remediator("install", "--yes", "--sources", SOURCES_FILE)

    assert version_of(rig, "nvidia-container-toolkit") == "1.17.8"
    assert host.run("rpm", "--query", "libnvidia-cfg", check=False).returncode == 1
    assert "libnvidia-ml" in host.run("zypper", "locks").stdout
    heals_a_deleted_library(rig, version)
