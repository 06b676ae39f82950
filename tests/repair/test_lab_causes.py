"""Our reading of make.log, modprobe.d and the initramfs, against real DKMS, modprobe, initramfs-tools and dracut.

The module is a few lines of C under NVIDIA's name. It is built and packed, and never loaded.
"""

import pytest

from exporter.host import build_logs, initramfs, modprobe, modules
from exporter.host.facts import Facts, LoadedModule
from exporter.host.root import Root
from tests.lab.host import Host
from tests.lab.roots import debian_root
from tests.repair import roots

pytestmark = pytest.mark.lab

VERSION = "550.127.08"
SOURCE = f"/usr/src/nvidia-{VERSION}"
CODE = f'#include <linux/module.h>\nMODULE_LICENSE("NVIDIA");\nMODULE_VERSION("{VERSION}");\n'
KBUILD = "obj-m := nvidia.o\n"
DKMS_CONF = f"""\
PACKAGE_NAME=nvidia
PACKAGE_VERSION={VERSION}
BUILT_MODULE_NAME[0]=nvidia
DEST_MODULE_LOCATION[0]=/updates/dkms
"""
BROKEN_BUILDS = {  # the problem: the source and the Makefile
    "kernel": (CODE + "int f(void);\nint f(void) { return a_function_that_was_removed(); }\n", KBUILD),
    "compiler": (CODE, KBUILD + "ccflags-y := -fan-option-of-a-newer-compiler\n"),
    "tool": (CODE, KBUILD + "override CC := gcc-99\n"),
}
SETTINGS = [
    {},
    {"/etc/modprobe.d/a.conf": "blacklist nvidia\n"},
    {"/etc/modprobe.d/a.conf": "blacklist nvidia\r\n"},
    {"/etc/modprobe.d/a.conf": "\ufeffblacklist nvidia\n"},
    {"/etc/modprobe.d/a.conf": "  blacklist\tnvidia # why\n"},
    {"/etc/modprobe.d/a.conf": "blacklist nvidia*\nblacklist nvidiafb\n# alias nvidia off\nalias nvidia-drm off\n"},
    {"/etc/modprobe.d/a.conf": "alias nvidia off\r\n"},
    {"/etc/modprobe.d/a.conf": "ALIAS nvidia off\nalias NVIDIA off\n"},
    {"/etc/modprobe.d/a.bak": "alias nvidia off\n", "/etc/modprobe.d/.a.conf": "alias nvidia off\n"},
    {"/usr/lib/modprobe.d/a.conf": "alias nvidia off\n"},
    {"/usr/lib/modprobe.d/a.conf": "alias nvidia off\n", "/etc/modprobe.d/a.conf": ""},
    {"/usr/local/lib/modprobe.d/a.conf": "alias nvid* off\n"},
    {"/run/modprobe.d/a.conf": "install nvidia \\\n/bin/false\n"},
    {
        "/etc/modprobe.d/a.conf": "install nvidia modprobe -i nvidia\n",
        "/run/modprobe.d/b.conf": "install nvidia false\n",
    },
    {
        "/etc/modprobe.d/b.conf": "install nvidia modprobe -i nvidia\n",
        "/run/modprobe.d/a.conf": "install nvidia false\n",
    },
]


def trixie():
    return debian_root("dkms", "kmod", "linux-headers-amd64", "initramfs-tools", "dracut-core", "zstd", suite="trixie")


def build(host, code=CODE, makefile=KBUILD):
    """Returns the kernel's release, and whether DKMS succeeded."""
    (release,) = host.run("ls", "/lib/modules").stdout.split()
    for name, text in {"nvidia.c": code, "Makefile": makefile, "dkms.conf": DKMS_CONF}.items():
        host.write(f"{SOURCE}/{name}", text)
    done = host.run("dkms", "install", f"nvidia/{VERSION}", "-k", release, check=False, timeout=600)
    return release, done.returncode == 0


def failed_builds(host):
    root = Root(host.root)
    return build_logs.read(root, modules.dkms(root))


@pytest.fixture(scope="module")
def built():
    with Host(trixie()) as host:
        release, succeeded = build(host)
        assert succeeded
        yield host, release


@pytest.mark.parametrize(("base", "problems"), [(roots.bookworm, ["kernel"]), (trixie, BROKEN_BUILDS)])
def test_real_dkms_leaves_a_log_that_we_understand(base, problems):
    with Host(base()) as host:
        for problem in problems:
            release, succeeded = build(host, *BROKEN_BUILDS[problem])
            (failure,) = failed_builds(host)
            assert (succeeded, failure.problem, failure.kernel) == (False, problem, release), failure
            assert not failure.inputs_changed
        host.run("touch", "--date=+1 minute", f"{SOURCE}/dkms.conf")
        assert failed_builds(host)[0].inputs_changed


def test_a_build_that_succeeded_is_no_failure(built):
    assert failed_builds(built[0]) == ()


def test_modprobe_reads_its_settings_as_we_do(built):
    host, release = built

    def would_load(*options):
        said = host.run(
            "modprobe", "--dry-run", "--verbose", f"--set-version={release}", *options, "nvidia", check=False
        )
        return "insmod " in said.stdout or "modprobe -i nvidia" in said.stdout

    for files in SETTINGS:
        for path, text in files.items():
            host.write(path, text)
        kinds = {rule.kind for rule in modprobe.rules(Root(host.root), None) if rule.module == "nvidia"}
        assert (would_load(), would_load("--use-blacklist")) == (kinds <= {"blacklist"}, not kinds), files
        host.run("rm", "-f", *files)


@pytest.mark.parametrize(
    "command",
    [
        "echo nvidia >>/etc/initramfs-tools/modules; update-initramfs -c -k {0}",
        "dracut --force --gzip --kernel-only --no-hostonly --drivers nvidia /boot/initrd.img-{0} {0}",
    ],
    ids=["initramfs-tools", "dracut"],
)
def test_the_module_in_a_real_image_is_found(built, command):
    host, release = built
    host.write(f"/boot/config-{release}", "CONFIG_RD_ZSTD=y\nCONFIG_RD_GZIP=y\n")
    host.run("sh", "-ec", command.format(release), timeout=600)
    root = Root(host.root)
    kernel = modules.for_kernel(root, release)
    image = initramfs.read(root, Facts(loaded=LoadedModule("535.54.03"), kernel=kernel, next_kernel=kernel), None)
    assert image.version == VERSION
