"""The constructs that Ubuntu, the RHEL family and SUSE put in grub.cfg. An unknown here would block every reboot.

These configurations are modelled on what each distribution's grub-mkconfig writes. Debian's own is in test_grub_emu.py.
"""

import pytest

from exporter.host import boot
from exporter.host.root import Root, UnreadableError
from tests.host.grub_cases import CUSTOM, HEADER, KERNELS, MENU, MIDDLE, NEW, OLD, entry, grubenv
from tests.host.node import Node

SAVED_HEADER = HEADER.replace("DEFAULT", "${saved_entry}")
GRAPHICS = """
search --no-floppy --fs-uuid --set=root --hint-efi=hd0,gpt2 1
if loadfont "/usr/share/grub/unicode.pf2" ; then
  set gfxmode=auto; insmod gfxterm; set locale_dir=$prefix/locale
fi
if terminal_output gfxterm; then true; else terminal gfxterm; fi
if [ x$feature_timeout_style = xy ]; then set timeout=0; elif sleep --interruptible 0; then set timeout=0; fi
"""
FIRMWARE_SETUP = """
if [ "$grub_platform" = "efi" ]; then
  fwsetup --is-supported
  if [ "$?" = 0 ]; then menuentry 'UEFI Firmware Settings' $menuentry_id_option 'uefi-firmware' { fwsetup; }; fi
fi
"""
UBUNTU = f"""
{SAVED_HEADER}
{GRAPHICS}
function gfxmode {{ set gfxpayload="${{1}}"; if [ "${{1}}" = keep ]; then set vt_handoff=vt.handoff=7; fi; }}
if [ -e ${{prefix}}/gfxblacklist.txt ]; then
  if hwmatch ${{prefix}}/gfxblacklist.txt 3; then
    if [ ${{match}} = 0 ]; then set linux_gfx_mode=keep; else set linux_gfx_mode=text; fi
  fi
fi
export linux_gfx_mode
{MENU.replace("linux ", "gfxmode $linux_gfx_mode; linux ").replace(" ro", " ro $vt_handoff")}
{FIRMWARE_SETUP}
{CUSTOM}
"""
SUSE = f"""
set btrfs_relative_path="y"
if [ -f ${{config_directory}}/grubenv ]; then load_env -f ${{config_directory}}/grubenv; fi
if [ "${{env_block}}" ]; then set env_block="(${{root}})${{env_block}}"; load_env -f "${{env_block}}"; fi
{SAVED_HEADER}
{GRAPHICS}
if [ -n "$extra_cmdline" ]; then submenu "Bootable snapshot #$snapshot_num" {{ menuentry help {{ true; }}; }}; fi
{MENU.replace(" ro", " ${extra_cmdline} ro")}
{FIRMWARE_SETUP}
{CUSTOM}
btrfs-mount-subvol ($root) /.snapshots @/.snapshots
if [ -f "/.snapshots/grub-snapshot.cfg" ]; then source "/.snapshots/grub-snapshot.cfg"; fi
if [ "${{grub_platform}}" = efi ]; then hiddenentry "Text mode" --hotkey t {{ terminal_output console; }}; fi
"""
RHEL = f"""
{SAVED_HEADER}
if [ -f ${{prefix}}/user.cfg ]; then source ${{prefix}}/user.cfg; fi
if [ -n "${{boot_counter}}" -a "${{boot_success}}" = "0" ]; then
  if [ "${{boot_counter}}" = "0" -o "${{boot_counter}}" = "-1" ]; then set default=1; else decrement boot_counter; fi
fi
search --no-floppy --fs-uuid --set=boot 1
if [ -z "${{kernelopts}}" ]; then set kernelopts="root=UUID=1 ro "; fi
insmod blscfg
blscfg
{FIRMWARE_SETUP}
{CUSTOM}
"""
EL_KERNELS = EL_NEW, EL_MIDDLE, EL_OLD = [f"5.14.0-{build}.el9_5.x86_64" for build in ("503.11.1", "503.9.1", "70.1")]
MACHINE = "2f0e4c6a81b34d7c9a5e01b2c3d4e5f6"  # upstream GRUB would take its first digit for a position


def next_release(host):
    return boot.next_release(Root(host.path))


@pytest.fixture(params=["bios", "uefi"])
def host(tmp_path, request):
    host = Node(tmp_path)
    host.remove("/boot")
    if request.param == "uefi":
        host.write("/sys/firmware/efi/fw_platform_size", "64\n")
    return host


@pytest.fixture
def rhel(host):
    host.os("rocky", "9.5", like="rhel")
    host.write("/boot/grub2/grub.cfg", RHEL)
    for kernel in (*EL_KERNELS, f"0-rescue-{MACHINE}"):
        host.install_kernel(kernel)
        add_entry(host, f"{MACHINE}-{kernel.removesuffix(f'-{MACHINE}')}", kernel)
    return host


def add_entry(host, name, kernel):
    text = f"title Rocky Linux ({kernel}) 9.5\nversion {kernel}\nlinux /vmlinuz-{kernel}\noptions $kernelopts\n"
    host.write(f"/boot/loader/entries/{name}.conf", text)


SAVED = [("", NEW), ("advanced>old", OLD), ("1>1", MIDDLE), ("gone", NEW)]


@pytest.mark.parametrize(("saved", "boots"), SAVED)
def test_ubuntu(host, saved, boots):
    for kernel in KERNELS:
        host.install_kernel(kernel)
    host.write("/boot/grub/grub.cfg", UBUNTU)
    host.write("/boot/grub/gfxblacklist.txt", "v15add0710.*\n")
    host.write("/boot/grub/grubenv", grubenv(saved_entry=saved))
    assert next_release(host) == boots


@pytest.mark.parametrize(("saved", "boots"), SAVED)
def test_suse_on_btrfs(host, saved, boots):
    host.os("sles", "15.6")
    for kernel in KERNELS:
        host.install_kernel(kernel)
    host.write("/boot/grub2/grub.cfg", SUSE)
    host.write("/boot/grub2/grubenv", grubenv(saved_entry=saved, env_block="512+1"))
    host.write("/.snapshots/grub-snapshot.cfg", 'submenu "Snapshots" { source "/.snapshots/2/grub-snapshot.cfg"; }\n')
    assert next_release(host) == boots


@pytest.mark.parametrize(
    ("saved", "boots"),
    [
        ({}, EL_NEW),
        ({"saved_entry": f"{MACHINE}-{EL_MIDDLE}"}, EL_MIDDLE),
        ({"saved_entry": f"Rocky Linux ({EL_MIDDLE}) 9.5"}, EL_MIDDLE),
        ({"saved_entry": "1"}, EL_MIDDLE),
        ({"saved_entry": "2"}, EL_OLD),
        ({"saved_entry": f"{MACHINE}-5.14.0-1.el9.x86_64"}, EL_NEW),
        ({"saved_entry": f"1111-{EL_OLD}"}, EL_NEW),
        ({"saved_entry": "1", "next_entry": f"{MACHINE}-{EL_OLD}"}, EL_OLD),
        ({"boot_counter": "0", "boot_success": "0"}, EL_MIDDLE),
    ],
)
def test_rhel(rhel, saved, boots):
    rhel.write("/boot/grub2/grubenv", grubenv(**saved))
    assert next_release(rhel) == boots


def test_entries_of_a_cloned_image_sort_by_machine_id_first(rhel):
    add_entry(rhel, f"99{MACHINE[2:]}-{EL_OLD}", EL_OLD)
    assert next_release(rhel) == EL_OLD


def test_a_kernel_without_an_entry_is_not_booted(rhel):
    rhel.remove(f"/boot/loader/entries/{MACHINE}-{EL_NEW}.conf")
    assert next_release(rhel) == EL_MIDDLE


def test_an_entry_is_read_only_up_to_its_first_empty_line(rhel):
    rhel.write(f"/boot/loader/entries/{MACHINE}-{EL_NEW}.conf", f"title Rocky\n\nlinux /vmlinuz-{EL_NEW}\n")
    assert next_release(rhel) == EL_MIDDLE


def test_an_entry_whose_kernel_is_gone(rhel):
    rhel.remove(f"/boot/vmlinuz-{EL_NEW}")
    with pytest.raises(UnreadableError, match=f"{EL_NEW}, which is not installed.*grubby"):
        next_release(rhel)


def test_rhel_8_keeps_its_config_on_the_efi_partition(rhel):
    rhel.write("/boot/efi/EFI/rocky/grub.cfg", RHEL)
    rhel.write("/boot/efi/EFI/rocky/grubenv", grubenv(saved_entry="2"))
    rhel.write("/boot/grub2/grub.cfg", entry("for BIOS", EL_MIDDLE))
    assert next_release(rhel) == (EL_OLD if rhel.at("/sys/firmware/efi").exists() else EL_MIDDLE)
    rhel.remove("/boot/grub2/grub.cfg")
    assert next_release(rhel) == EL_OLD


def test_rhel_9_has_only_a_pointer_on_the_efi_partition(rhel):
    rhel.write("/boot/efi/EFI/rocky/grub.cfg", "set prefix=($dev)/grub2\nconfigfile $prefix/grub.cfg\n")
    rhel.write("/boot/grub2/grubenv", grubenv(saved_entry="2"))
    assert next_release(rhel) == EL_OLD
