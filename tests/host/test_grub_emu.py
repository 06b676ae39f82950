"""Real GRUB, as the program grub-emu, boots the kernel that we say it will."""

import re

import pytest

from exporter.host import boot
from exporter.host.root import Root
from tests.host.grub_cases import CASES, DIRECTORY, KERNELS, MIDDLE, NEW, OLD, entry
from tests.lab.host import Host
from tests.lab.roots import debian_root

pytestmark = pytest.mark.lab

CONFIG = f"{DIRECTORY}/grub.cfg"
# grub-emu cannot start a kernel, so `linux` is renamed to a function that prints the path and ends the emulator.
RENAME_LINUX = r"s/\blinux(16|efi)?([ \t])/report_kernel\2/g"
PRELUDE = """\
function report_kernel { if [ "$chosen" ]; then echo "BOOTS $1 END"; halt; fi; }
set timeout=0
"""
# grub-mkconfig asks grub-probe about the disk, and a lab host has none.
GRUB_PROBE = """\
#!/bin/sh
case $* in
*--target=device*) echo /dev/sda1 ;;
*--target=fs_uuid*) echo 11111111-2222-4333-8444-555555555555 ;;
*--target=fs*) echo ext2 ;;
*--target=partmap*) echo gpt ;;
esac
"""


@pytest.fixture(scope="module", params=["bookworm", "trixie"])
def emulator(request):
    """A host with three kernels, and GRUB 2.06 or 2.12."""
    with Host(debian_root("grub-emu", "grub2-common", suite=request.param)) as host:
        for kernel in KERNELS:
            host.write(f"/boot/vmlinuz-{kernel}", "")
        host.write("/usr/sbin/grub-probe", GRUB_PROBE, mode=0o755)
        yield host


@pytest.fixture
def host(emulator):
    fresh = f"rm -rf {DIRECTORY} && mkdir {DIRECTORY} && ln -s /usr/lib/grub/*-emu {DIRECTORY}"
    emulator.run("sh", "-c", fresh)
    return emulator


def booted_by_grub(host):
    host.run("find", DIRECTORY, "-name", "*.cfg", "-exec", "sed", "-E", "-i", RENAME_LINUX, "{}", "+")
    host.write(CONFIG, PRELUDE + host.run("cat", CONFIG, text=False).stdout.decode())
    screen = host.run(
        "timeout", "--signal=KILL", "30", "grub-emu", "--root=host", f"--directory={DIRECTORY}", check=False
    ).stdout
    found = re.search(r"BOOTS \S*/vmlinuz-(\S+) END", screen)
    assert found, screen
    return found[1]


@pytest.mark.parametrize("name", CASES)
def test_grub_agrees_with_the_table(host, name):
    case = CASES[name]
    for file, text in {"grub.cfg": case.config, **case.files}.items():
        host.write(f"{DIRECTORY}/{file}", text)
    assert booted_by_grub(host) == case.boots


UUID = "11111111-2222-4333-8444-555555555555"
GENERATED = {
    "stock": ("", [], NEW),
    "position": ('GRUB_DEFAULT="1> 4"', [], OLD),
    "titles": (f'GRUB_DEFAULT="Advanced options for GNU/Linux>GNU/Linux, with Linux {MIDDLE}"', [], MIDDLE),
    "no submenu": ("GRUB_DEFAULT=2\nGRUB_DISABLE_SUBMENU=y", [], MIDDLE),
    "saved ids": (
        "GRUB_DEFAULT=saved",
        ["grub-set-default", f"gnulinux-advanced-{UUID}>gnulinux-{OLD}-advanced-{UUID}"],
        OLD,
    ),
    "saved but not used": ("", ["grub-set-default", "1>4"], NEW),
    "one-time entry": ("", ["grub-reboot", "1>2"], MIDDLE),
    "custom.cfg": ("GRUB_DEFAULT=mine", [], OLD),
}


@pytest.mark.parametrize("name", GENERATED)
def test_a_config_from_grub_mkconfig(host, name):
    settings, command, boots = GENERATED[name]
    # The emulator has no graphics.
    host.write("/etc/default/grub", f"GRUB_TIMEOUT=0\nGRUB_TERMINAL=console\n{settings}\n")
    host.write(f"{DIRECTORY}/custom.cfg", entry("'My kernel' --id=mine", OLD))
    host.run("grub-mkconfig", f"--output={CONFIG}")
    if command:
        host.run(*command)
    assert boot.next_release(Root(host.root)) == boots
    assert booted_by_grub(host) == boots


def test_debians_config_with_graphics_is_resolved(host):
    host.write("/etc/default/grub", 'GRUB_DEFAULT="1>4"\n')
    host.run("grub-mkconfig", f"--output={CONFIG}")
    assert "if loadfont" in host.read(CONFIG)
    assert boot.next_release(Root(host.root)) == OLD
