"""These facts give exactly these commands, for each package manager."""

from dataclasses import fields, replace

import pytest

from exporter.host.facts import Package, Packages
from remediator.plan import planner
from remediator.plan.actions import Command, Download
from remediator.plan.case import PackageFile, RepairOptions, Survey
from remediator.plan.packages.managers import APT, DNF, MANAGERS, ZYPPER, Manager
from tests.host.node import H100, L4, V100
from tests.repair.test_plan_install import bare, nvswitch, plan

APT_GET = "apt-get --yes -o DPkg::Lock::Timeout=5"
APT_INSTALL = f"{APT_GET} -o DPkg::Options::=--force-confold install --no-install-recommends --allow-downgrades"
ONLY = "-o Dir::Etc::SourceParts=- -o APT::Get::List-Cleanup=0 -o APT::Update::Error-Mode=any"
DNF_YES = "dnf --assumeyes --setopt=exit_on_lock=True"
DNF_SEARCH = f"{DNF_YES} --quiet repoquery --queryformat %{{name}} %{{version}}-%{{release}}\\n"
ZYPPER_INSTALL = "zypper --non-interactive install --auto-agree-with-licenses --oldpackage"
CUDA = "https://developer.download.nvidia.com/compute/cuda/repos"
EL9 = "5.14.0-1.el9.x86_64"


def commands(made, repair="driver_install"):
    """Return a repair's commands and files up to nouveau's blacklist, which no package manager has a part in."""
    assert made.refused is None
    lines = []
    for action in (step.action for step in made.steps if step.repair == repair):
        if isinstance(action, Command):
            lines.append(" ".join(action.argv))
        elif isinstance(action, Download):
            lines.append(f"{action.path} < {action.url}")
        elif "nouveau" in action.path:
            break
        else:
            lines.append(f"{action.path}: {action.text}")
    return lines


def test_apt_pins_the_branch_that_the_index_tells(tmp_path):
    node = bare(tmp_path, "debian 12", H100)
    nvswitch(node)
    node.package("linux-image-amd64", "6.8.0-1")
    driver = (
        "nvidia-driver-cuda=<version>-* nvidia-kernel-open-dkms=<version>-* linux-headers-6.8.0-50-generic dkms "
        "nvidia-fabricmanager-<branch>=<version>-*"
    )
    keyring = "/var/lib/nvidia-gpu-remediator/cuda-keyring_1.1-1_all.deb"
    assert commands(plan(node, max_branch=579)) == [
        f"{keyring} < {CUDA}/debian12/x86_64/cuda-keyring_1.1-1_all.deb",
        f"{APT_INSTALL.removesuffix(' --allow-downgrades')} --reinstall --allow-change-held-packages "
        f"-o DPkg::Options::=--force-confmiss {keyring}",
        f"{APT_GET} update -o Dir::Etc::SourceList=/etc/apt/sources.list.d/cuda-debian12-x86_64.list {ONLY}",
        f"{APT_GET} update",
        "apt-cache madison nvidia-driver-cuda ^nvidia-fabricmanager-[0-9]+$",
        "/etc/apt/preferences.d/nvidia-driver-version: "
        "Package: *nvidia* libcuda* libnvcuvid* libnvoptix* libxnvctrl* cuda-drivers*\n"
        "Pin: version <branch>.*\nPin-Priority: 1001\n",
        f"{APT_INSTALL} --download-only {driver}",
        f"{APT_INSTALL} {driver}",
        f"{APT_INSTALL} --download-only linux-headers-amd64",
        f"{APT_INSTALL} linux-headers-amd64",
        "dkms install --force nvidia/<version> -k 6.8.0-50-generic",
    ]


def test_dnf_enables_a_stream_and_pins_the_matched_headers(tmp_path):
    driver = (
        "nvidia-driver-<version> nvidia-driver-cuda-<version> kmod-nvidia-latest-dkms-<version> "
        f"kernel-devel-{EL9} dkms kernel-devel-matched-{EL9}"
    )
    assert commands(plan(bare(tmp_path, "rocky 9.4", V100))) == [
        f"/etc/yum.repos.d/cuda-rhel9.repo < {CUDA}/rhel9/x86_64/cuda-rhel9.repo",
        f"{DNF_YES} makecache --refresh --repo=cuda-rhel9-x86_64 --setopt=cuda-rhel9-x86_64.skip_if_unavailable=False",
        f"{DNF_YES} install epel-release",
        f"{DNF_YES} makecache --refresh",
        f"{DNF_SEARCH} --disable-modular-filtering nvidia-driver",
        f"{DNF_YES} module list nvidia-driver:580-dkms",
        f"{DNF_YES} module reset nvidia-driver",
        f"{DNF_YES} module enable nvidia-driver:580-dkms",
        f"{DNF_YES} install --downloadonly {driver}",
        f"{DNF_YES} install {driver}",
        f"dkms install --force nvidia/<version> -k {EL9}",
    ]


def test_dnf_without_streams_locks_the_branch_that_the_index_tells(tmp_path):
    assert commands(plan(bare(tmp_path, "almalinux 10.0", L4), max_branch=600))[4:8] == [
        f"{DNF_SEARCH} nvidia-driver",
        f"{DNF_YES} install --downloadonly python3-dnf-plugin-versionlock",
        f"{DNF_YES} install python3-dnf-plugin-versionlock",
        f"{DNF_YES} versionlock add *nvidia*<branch>*",
    ]


def test_zypper_replaces_the_distributions_stale_libraries(tmp_path):
    node = bare(tmp_path, "opensuse-leap 15.6", L4)
    node.package("libnvidia-cfg", "1-1")
    key, leap = "/etc/pki/rpm-gpg/RPM-GPG-KEY-nvidia-gfx.asc", "https://download.nvidia.com/opensuse/leap/15.6"
    driver = "nvidia-open-driver-G06-signed-kmp-meta=<version> nvidia-compute-utils-G06=<version>"
    assert commands(plan(node)) == [
        f"{key} < {leap}/repodata/repomd.xml.key",
        "/etc/zypp/repos.d/nvidia-gfx.repo: "
        f"[nvidia-gfx]\nname=nvidia-gfx\nbaseurl={leap}\nenabled=1\ngpgcheck=1\ngpgkey=file://{key}\n",
        "zypper --non-interactive --gpg-auto-import-keys refresh nvidia-gfx",
        "zypper --non-interactive refresh",
        "zypper --non-interactive --quiet search --details nvidia-open-driver-G06-signed-kmp-meta",
        f"{ZYPPER_INSTALL} --force-resolution --download-only {driver}",
        "rpm --erase libnvidia-cfg",
        f"{ZYPPER_INSTALL} --force-resolution {driver}",
        "zypper --non-interactive addlock libnvidia-ml libnvidia-cfg",
    ]


@pytest.mark.parametrize(
    ("system", "entry", "install"),
    [
        ("ubuntu 24.04", "libnvidia-container/stable/deb/$(ARCH) /\n", APT_INSTALL),
        ("rocky 9.4", "libnvidia-container/stable/rpm/nvidia-container-toolkit.repo", f"{DNF_YES} install"),
        ("opensuse-leap 15.6", "libnvidia-container/stable/rpm/$basearch\n", ZYPPER_INSTALL),
    ],
)
def test_each_manager_adds_the_toolkits_repository_in_its_own_form(tmp_path, system, entry, install):
    lines = commands(plan(bare(tmp_path, system, L4)), "toolkit")
    assert entry in lines[-4]
    assert lines[-1] == f"{install} nvidia-container-toolkit"


@pytest.mark.parametrize(
    ("system", "release", "present", "matched"),
    [
        ("rocky 8.10", "4.18.0-553.el8_10.x86_64", {"kernel-core": "4.18.0-553.el8_10"}, []),
        ("rhel 9.6", "5.14.0-570.12.1.el9_6.x86_64", {}, ["kernel-devel-matched-5.14.0-570.12.1.el9_6.x86_64"]),
        ("rhel 10.0", "6.12.0-55.el10_0.x86_64", {}, ["kernel-devel-matched-6.12.0-55.el10_0.x86_64"]),
        ("rocky 9.4", EL9, {"kernel-devel-matched": "5.14.0-1.el9"}, []),
        ("rocky 9.4", EL9, {"dkms": "3.2.1-1.el9"}, []),
        (
            "rocky 9.4",
            "5.14.0-2.el9.aarch64+64k",
            {"kernel-core": "5.14.0-1.el9", "kernel-64k-core": "5.14.0-2.el9"},
            ["kernel-devel-matched-5.14.0-1.el9", "kernel-64k-devel-matched-5.14.0-2.el9.aarch64"],
        ),
        (
            "rocky 9.4",
            "6.15.1-1.el9.elrepo.x86_64",
            {"kernel-core": "5.14.0-1.el9"},
            ["kernel-devel-matched-5.14.0-1.el9"],
        ),
    ],
)
@pytest.mark.parametrize("file", [None, PackageFile("/nvidia-grid.rpm", "nvidia-grid", "580.95.05")])
def test_dkms_comes_with_the_matched_headers_of_installed_kernels(tmp_path, system, release, present, matched, file):
    facts = bare(tmp_path, system, L4).facts()
    kernel = replace(facts.kernel, release=release)
    installed = tuple(Package(name, version.partition("-")[0], version) for name, version in present.items())
    facts = replace(facts, kernel=kernel, next_kernel=kernel, packages=Packages("rpm", installed))

    made = planner.install(facts, Survey(), RepairOptions(driver_package=file))

    downloads = [line for line in commands(made) if "--downloadonly" in line]
    assert downloads
    for line in downloads:
        assert [word for word in line.split() if "matched" in word] == matched


@pytest.mark.parametrize(
    ("tool", "printed", "kernels"),
    [
        (
            APT,
            "Inst linux-image-6.1.0-9-amd64 [6.1.27-1] (6.1.27-2 Debian:12/stable [amd64])\n"
            "Inst linux-image-amd64 (6.1.30-1 Debian:12/stable [amd64])\n"
            "Inst linux-headers-6.1.0-10-amd64 (6.1.30-1 Debian:12/stable [amd64])\n"
            "Inst linux-image-6.1.0-10-amd64 (6.1.30-1 Debian:12/stable [amd64])\n"
            "Conf linux-image-6.1.0-10-amd64 (6.1.30-1 Debian:12/stable [amd64])\n",
            ["linux-image-6.1.0-10-amd64"],
        ),
        (
            DNF,
            "Installing:\n dkms  noarch  1-1 b  5.4 k\n kernel-devel  noarch  1-1 b  5.4 k\n"
            "Installing dependencies:\n kernel-64k-core\n    noarch  2-1 b  5.4 k\n kernel-core  noarch  2-1 b  5.4 k\n"
            " kernel-devel-matched  noarch  2-1 b  5.4 k\n kernel-headers  noarch  2-1 b  5.4 k\n"
            "Removing:\n kernel  noarch  0-1 @System  0\n\nTransaction Summary\n",
            ["kernel-64k-core", "kernel-core"],
        ),
        (
            ZYPPER,
            "The following 3 NEW packages are going to be installed:\n"
            "  kernel-default-6.4.0-2.1 kernel-default-devel\n  kernel-firmware-nvidia\n\n3 new packages to install.\n",
            ["kernel-default-6.4.0-2.1"],
        ),
    ],
)
def test_each_manager_tells_which_kernels_an_install_would_add(tool, printed, kernels):
    assert tool.added_kernels(printed) == kernels


@pytest.mark.parametrize(
    ("name", "printed"),
    [
        ("apt", "Remv app [1]\nRemv old-nvidia:amd64 [1]\nInst new (1)\n"),
        (
            "dnf",
            "Installing:\n new   noarch  1-1 b  5.4 k\nRemoving dependent packages:\n app   noarch  1-1 @System  0\n"
            " old-nvidia\n       noarch  1-1 @System  0\nRemoving unused dependencies:\n lib  noarch  1-1 @System  0\n",
        ),
        (
            "zypper",
            "The following NEW package is going to be installed:\n  new\n\n"
            "The following 2 packages are going to be REMOVED:\n  app old-nvidia\n\n1 new package to install.\n",
        ),
    ],
)
def test_each_manager_tells_what_an_install_would_remove(name, printed):
    tool = MANAGERS[name]
    as_released = Manager(*(getattr(tool, field.name) for field in fields(Manager)[:15]))
    assert tool.removals(printed) == as_released.removals(printed) == ["app", "old-nvidia"]
