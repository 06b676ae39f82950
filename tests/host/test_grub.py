"""The kernel that GRUB boots next, and the cases in which that cannot be told."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from exporter.host import boot
from exporter.host.facts import Unknown
from exporter.host.grub import script
from exporter.host.root import Root, UnreadableError
from tests.host.grub_cases import CASES, DIRECTORY, FIRST, KERNELS, MENU, MIDDLE, NEW, OLD, entry, generated, grubenv
from tests.host.node import Node

CHECK = "next_boot_without_driver"
CONFIG = f"{DIRECTORY}/grub.cfg"
SECOND = entry("second", OLD)


@pytest.fixture
def host(tmp_path):
    """A host with three kernels and no boot loader."""
    host = Node(tmp_path, kernel=OLD)
    for kernel in KERNELS:
        host.install_kernel(kernel)
    return host


def configure(host, case):
    for name, text in {"grub.cfg": case.config, **case.files}.items():
        host.write(f"{DIRECTORY}/{name}", text.encode())


def next_release(host):
    return boot.next_release(Root(host.path))


@pytest.mark.parametrize("name", CASES)
def test_the_default_is_resolved_as_grub_does(host, name):
    configure(host, CASES[name])
    assert next_release(host) == CASES[name].boots


def test_the_check_judges_grubs_choice_and_not_the_newest_kernel(node):
    node.install_kernel(NEW)
    configure(node, generated(OLD, "1> 2"))
    assert node.noise() == {}
    configure(node, generated(NEW, "1> 0"))
    assert node.noise() == {CHECK: "fail"}


def test_a_byte_order_mark_is_ignored(host):
    host.write(CONFIG, f"\ufeffset default=1\n{FIRST}{SECOND}".encode())
    assert next_release(host) == OLD


@pytest.mark.parametrize(("link", "image"), [("/vmlinuz", "/vmlinuz"), ("/boot/vmlinuz", "($root)/vmlinuz")])
def test_a_link_to_a_kernel_is_followed(host, link, image):
    host.link(link, f"/boot/vmlinuz-{OLD}")
    host.write(CONFIG, f"menuentry x {{ linux {image}; }}")
    assert next_release(host) == OLD


@pytest.mark.parametrize(
    "config",
    [
        f"linux /vmlinuz-{OLD}\nboot\n{FIRST}",
        f"menuentry xen {{ multiboot2 /xen.gz; module2 /vmlinuz-{OLD}; module2 --nounzip /initrd.img-{OLD}; }}",
    ],
    ids=["no menu", "xen"],
)
def test_other_ways_to_start_a_kernel(host, config):
    host.write(CONFIG, config)
    assert next_release(host) == OLD


def test_an_entry_for_uefi_counts_only_on_uefi(host):
    setup = 'if [ "$grub_platform" = efi ]; then menuentry setup { fwsetup; }; fi\n'
    host.write(CONFIG, f"default=2\n{FIRST}{setup}{SECOND}{entry('third', MIDDLE)}")
    assert next_release(host) == MIDDLE
    host.write("/sys/firmware/efi/fw_platform_size", "64\n")
    assert next_release(host) == OLD


def test_a_leftover_config_does_not_count_under_systemd_boot(host):
    host.write(CONFIG, entry("stale", "5.4.0-1-generic"))
    variable = "/sys/firmware/efi/efivars/LoaderInfo-4a67b082-0a4c-41cf-b6c7-440b29bb8c4f"
    host.write(variable, b"\6\0\0\0" + "systemd-boot 255.4\0".encode("utf-16-le"))
    assert next_release(host) == NEW
    host.write(variable, b"\6\0\0\0" + "GRUB 2.12\0".encode("utf-16-le"))
    with pytest.raises(UnreadableError):
        next_release(host)


AT_BOOT = "only at boot"
UNDECIDED = {
    "default by a key": (f"if keystatus --shift; then default=1; fi\n{MENU}", AT_BOOT),
    "default from the hardware": (f"smbios --type 1 --get-string 4 --set default\n{MENU}", AT_BOOT),
    "default from a match": (f"regexp --set=1:default '(.)' 1\n{MENU}", AT_BOOT),
    "position after an entry that may be missing": (
        f"default=1\nif cpuid -l; then\n{FIRST}fi\n{SECOND}{FIRST}",
        "line 3 of /boot/grub/grub.cfg",
    ),
    "title of an entry that may be missing": (f"default=second\n{FIRST}if cpuid -l; then\n{SECOND}fi\n", AT_BOOT),
    "title from the hardware": (f"default=x\nread title\n{FIRST}{entry('$title', OLD)}", AT_BOOT),
    "kernel by the hardware": (
        f"menuentry x {{ if cpuid -l; then linux /vmlinuz-{NEW}; else linux /vmlinuz-{OLD}; fi; }}",
        AT_BOOT,
    ),
    "early boot by the hardware": (f"if cpuid -l; then linux /vmlinuz-{OLD}; boot; fi\n{FIRST}", AT_BOOT),
    "file on another disk": (f"source (hd1,1)/more.cfg\n{MENU}", "not on a mounted file system"),
    "unquoted arrow": (f"\nset default=1>2\n{MENU}", "line 2 of /boot/grub/grub.cfg has a syntax error"),
    "open quote": (f"{FIRST}set default='1\n", "line 4 of /boot/grub/grub.cfg has a syntax error"),
    "open brace": (f"{FIRST}menuentry x {{\ntrue\n", "syntax error"),
    "empty entry": (f"menuentry x {{\n}}\n{FIRST}", "syntax error"),
    "lone brace in a submenu": (f"submenu s {{\nmenuentry x\n{{\ntrue\n}}\n}}\n{FIRST}", "syntax error"),
    "zeroed file": ("\0" * 4096, "damaged"),
    "while loop": (f"while true; do true; done\n{MENU}", "not supported"),
    "eval": (f"eval 'default=1'\n{MENU}", "not supported"),
    "loop over files": (f"for k in /boot/vmlinuz-*; do menuentry $k {{ linux $1; }}; done\n{MENU}", AT_BOOT),
    "file that includes itself": (f"source $prefix/grub.cfg\n{MENU}", "40 deep"),
    "entry that opens its own menu": ("menuentry x { configfile $prefix/grub.cfg; }", "40 deep"),
    "function that calls itself": (f"function f {{ f; }}\nf\n{MENU}", "40 deep"),
    "deep menus": ("submenu s {\n" * 5000 + FIRST + "}\n" * 5000, "40 levels"),
    "long chain of elif": ("if false; then true\n" + "elif false; then true\n" * 5000 + "fi\n", "40 levels"),
    "endless work": ("for a in 1 2 3 4 5 6 7 8 9; do\n" * 9 + "true\n" + "done\n" * 9, "100000 steps"),
    "growing value": ("a=x\n" + "a=$a$a\n" * 60, "16384 characters"),
    "huge word": ("'a'" * 10_000, "16384 characters"),
    "too many words": ("$a$a$a$a " * 60_000, "200000 words"),
    "keyword after a continued line": (f"if true;\\\n then default=1; fi\n{MENU}", "syntax error"),
    "huge file": ("#" * (script.MAX_BYTES + 1), "larger than the limit"),
}


@pytest.mark.parametrize("name", UNDECIDED)
def test_a_default_that_cannot_be_told_is_an_error_with_its_cause(host, name):
    config, cause = UNDECIDED[name]
    host.write(CONFIG, config)
    with pytest.raises(UnreadableError, match=f"{cause}.*update-grub"):
        next_release(host)


def test_an_undecided_default_makes_the_check_unknown(node):
    node.install_kernel(NEW)
    node.module(kernel=NEW)
    node.write(CONFIG, UNDECIDED["default by a key"][0])
    assert isinstance(node.facts().next_kernel, Unknown)
    assert node.noise() == {CHECK: "unknown"}


def test_an_undecided_default_does_not_matter_with_one_kernel(node):
    node.write(CONFIG, UNDECIDED["default by a key"][0])
    assert node.noise() == {}


NOT_OURS = {
    "windows": "menuentry Windows { chainloader /EFI/Microsoft/Boot/bootmgfw.efi; }\n",
    "memtest": "menuentry memtest { linux16 /boot/memtest86+.bin; }\n",
    "firmware setup": "menuentry setup { fwsetup; }\n",
    "power off": "menuentry off { halt; }\n",
    "removed kernel": entry("stale", "6.8.0-1-generic"),
    "another installation": entry("other --id osprober-gnulinux-simple-2", OLD),
    "submenu without entries": "submenu s { true; }\n",
}


@pytest.mark.parametrize("name", NOT_OURS)
def test_a_default_that_starts_something_else_is_unknown_even_with_one_kernel(node, name):
    node.write(CONFIG, f"default=1\n{SECOND}{NOT_OURS[name]}")
    assert node.noise() == {CHECK: "unknown"}
    assert f"line 5 of {CONFIG}" in node.report()[CHECK].summary


def test_an_empty_config_boots_nothing(node):
    node.write(CONFIG, "")
    assert node.noise() == {CHECK: "unknown"}


def test_a_saved_entry_without_a_config_is_unknown(host):
    host.write(f"{DIRECTORY}/grubenv", grubenv())
    assert next_release(host) == NEW
    host.write(f"{DIRECTORY}/grubenv", grubenv(saved_entry="1"))
    with pytest.raises(UnreadableError, match=r"no grub\.cfg"):
        next_release(host)


def test_a_file_is_parsed_again_only_when_it_changes(host, monkeypatch):
    parsed = []
    read = script.read
    monkeypatch.setattr(script, "read", lambda root, path: parsed.append(path) or read(root, path))
    configure(host, generated(OLD, "0", custom="default='1>2'"))
    root = Root(host.path)
    assert boot.next_release(root) == OLD

    host.write(f"{DIRECTORY}/custom.cfg", "set default='1>1'")
    root.refresh()
    assert boot.next_release(root) == MIDDLE
    assert parsed == [CONFIG, f"{DIRECTORY}/custom.cfg", f"{DIRECTORY}/custom.cfg"]


PIECES = [
    *("if ", "then ", "elif ", "else ", "fi", "for a in ", "do ", "done", "function f ", "f ", "[ ", " ]", "-f ", "! "),
    *("menuentry ", "submenu ", "--id ", "source ", "load_env ", "set ", "default=", "linux ", "cpuid ", "blscfg"),
    *("{", "}", "\n", "; ", "'", '"', "\\", "$", "$a ", "${1}", "#", ">", "1", "x ", "é", FIRST, SECOND),
]


def test_any_text_gives_a_kernel_or_an_error(host):
    @given(st.lists(st.sampled_from(PIECES), max_size=12))
    def check(pieces):
        host.write(CONFIG, ("".join(pieces) + f"\n{FIRST}").encode())
        try:
            assert next_release(host) in KERNELS
        except UnreadableError as error:
            assert CONFIG in str(error)

    check()
