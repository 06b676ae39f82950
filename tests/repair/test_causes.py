"""A fault's cause is in its summary, and the planner never repeats a step that the cause has already defeated."""

import bz2
import gzip
import lzma

import pytest

from exporter.host import build_logs, paths
from exporter.host.facts import Expected, Unknown
from exporter.host.gather import Settings
from remediator.execute.engine import Engine
from tests.host import images
from tests.host.images import UPTIME, date_boot, initramfs
from tests.host.node import DRIVER, GPUS, KERNEL, Node, _zstd
from tests.repair import faults, simulated
from tests.repair.faults import NEXT_KERNEL, OLD

MAKE_LOG = f"/var/lib/dkms/nvidia/{DRIVER}/build/make.log"
MODULE = f"/usr/lib/modules/{KERNEL}/updates/dkms/nvidia.ko"
WRONG_COMPILER = """\
warning: the compiler differs from the one used to build the kernel
  The kernel was built by: x86_64-linux-gnu-gcc-13 (Ubuntu 13.2.0-23ubuntu4) 13.2.0
  You are using:           cc (Ubuntu 11.4.0-1ubuntu1~22.04) 11.4.0
cc: error: unrecognized command-line option '-fmin-function-alignment=16'"""
TOO_NEW = "nvidia/nv-mmap.c:324:23: error: assignment of read-only member 'vm_flags'"
INIT_FAILED = f"NVRM: GPU {GPUS[0]}: RmInitAdapter failed! (0x61:0x56:1770)"


class Machine(simulated.Simulated):
    def _update_initramfs(self, *_):
        initramfs(self.node, self.node.facts().kernel.module.version, age=0)


def plan(node, *checks, **expected):
    return Engine(Settings(node.path, Expected(**expected))).plan(checks)


def commands(made):
    assert not made.refused
    return [" ".join(step.as_json().get("argv", ())) for step in made.steps]


def failed_build(node, errors, kernel=KERNEL, ending="make: *** [Makefile:82: modules] Error 2"):
    node.write(f"/usr/lib/modules/{kernel}/build/Makefile")
    node.write(MAKE_LOG, f"DKMS make.log for nvidia-{DRIVER} for kernel {kernel} (x86_64)\n{errors}\n{ending}\n")


def unbuilt(node, errors, **details):
    node.unload()
    faults.deleted_module(node)
    failed_build(node, errors, **details)


def bars(node, address, *rows):
    table = [
        f"{start:#018x} {start and start + 0xFFF:#018x} {flags:#018x}\n" for start, flags in (*rows, *[(0, 0)] * 9)
    ]
    node.write(f"/sys/bus/pci/devices/{address}/resource", "".join(table))


def with_firmware_names(node):
    node.write(MODULE, node.at(MODULE).read_bytes() + f"firmware=nvidia/{DRIVER}/gsp_ga10x.bin\0".encode())


@pytest.mark.parametrize(
    ("errors", "words"),
    [
        (WRONG_COMPILER, "built with gcc 13, but the compiler was gcc 11"),
        (WRONG_COMPILER.rpartition("\n")[0] + f"\n{TOO_NEW}", "probably too new"),  # that warning alone is harmless
        ('echo >&2 "  ERROR: Kernel configuration is invalid."; \\\n' + TOO_NEW, "probably too new"),
        ("ERROR: modpost: GPL-incompatible module nvidia.ko uses GPL-only symbol '__rcu_read_lock'", "too new"),
        ("./scripts/pahole-version.sh: 9: pahole: not found\n/bin/sh: 1: gcc-13: not found", "gcc-13 was not found"),
        (TOO_NEW.replace("error: ", "\x1b[01;31m\x1b[Kerror: \x1b[m\x1b[K"), "probably too new"),
        ("/bin/sh: line 1: g++: command not found", "g++ was not found"),
        ("kconfig.h:5:10: fatal error: generated/autoconf.h: No such file or directory", "headers were missing"),
        ("gcc: fatal error: Killed signal terminated program cc1", "ran out of memory"),
        ("*** Failed PREEMPT_RT sanity check. Bailing out! ***", "real-time"),
        ("sign-file: /var/lib/dkms/mok.key: No such file or directory", "could not be signed"),
        ("objtool: error: something \x1b[2Jnew", r'failed ("objtool: error: something \x1b[2Jnew")'),
    ],
)
def test_a_failed_build_is_explained_and_not_repeated(node, errors, words):
    unbuilt(node, errors)
    assert words in node.report()["driver_not_loaded"].summary
    assert MAKE_LOG in plan(node).refused


@pytest.mark.parametrize("changed", ["/usr/bin/cc", f"/usr/src/nvidia-{DRIVER}/dkms.conf"])
def test_a_build_is_tried_again_once_an_input_has_changed(node, changed):
    unbuilt(node, WRONG_COMPILER)
    node.write(changed, age=-60)
    assert f"dkms install --force nvidia/{DRIVER} -k {KERNEL}" in commands(plan(node))


def test_a_build_is_tried_again_once_the_disk_has_room(node, monkeypatch):
    unbuilt(node, "fatal error: error writing to /tmp/cc1.s: No space left on device", ending="")
    monkeypatch.setattr(build_logs, "free_bytes", lambda *_: 0)
    assert "the disk was full" in plan(node).refused
    monkeypatch.setattr(build_logs, "free_bytes", lambda *_: 1 << 40)
    assert plan(node).repairs[0] == "driver_build"


@pytest.mark.parametrize(
    "details", [{"ending": ""}, {"ending": "make: *** [Makefile:82: modules] Interrupt"}, {"kernel": "6.5.0-1-generic"}]
)
def test_a_build_that_has_not_failed_for_this_kernel_is_planned(node, details):
    node.write(f"/usr/lib/modules/{KERNEL}/build/Makefile")
    unbuilt(node, TOO_NEW, **details)
    assert plan(node).repairs[0] == "driver_build"


def test_the_next_kernels_failed_build_does_not_hold_up_the_running_one(node):
    node.install_kernel(NEXT_KERNEL)
    node.write(f"/usr/lib/modules/{KERNEL}/build/Makefile")
    unbuilt(node, TOO_NEW, kernel=NEXT_KERNEL)
    assert [line[-16:] for line in commands(plan(node, "driver_not_loaded")) if "dkms" in line] == [KERNEL]
    assert "too new" in plan(node, "next_boot_without_driver").refused


def test_dpkg_is_not_told_to_repeat_a_failed_build(node):
    unbuilt(node, WRONG_COMPILER)
    node.package("nvidia-dkms-550-server", f"{DRIVER}-0ubuntu1", "install ok half-configured")
    assert "Install gcc 13" in node.report()["packages_broken"].fix


def test_the_logs_of_akmods_and_of_the_installer_are_read_too(tmp_path):
    bare = Node(tmp_path)
    bare.gpus(driver="")
    bare.write(build_logs.INSTALLER_LOG, "ERROR: Unable to find the kernel source tree for the running kernel.\n")
    assert "installer failed, because the kernel's headers" in bare.report()["driver_not_loaded"].summary
    bare.libraries()
    bare.write(
        f"/var/cache/akmods/nvidia/{DRIVER}-1-for-{KERNEL}.failed.log", f"2025/01/02 03:04:05 akmodsbuild: {TOO_NEW}"
    )
    assert f"akmods build of {DRIVER} for kernel {KERNEL} failed" in bare.report()["driver_not_loaded"].summary


@pytest.mark.parametrize(
    ("path", "text", "advice"),
    [
        ("/usr/lib/modprobe.d/blacklist-nvidia.conf", "blacklist nvidia\nalias nvidia off\n", "prime-select on-demand"),
        ("/run/modprobe.d/a.conf", "install nvidia* \\\n /bin/false --token=secret\n", "remove the line"),
        ("/proc/cmdline", "ro password=secret module_blacklist=nouveau,nvidia\n", "boot loader"),
    ],
)
def test_a_disabled_module_is_neither_loaded_nor_rebooted_for(node, path, text, advice):
    node.write(path, text)
    node.unload()
    assert node.noise() == {"driver_not_loaded": "fail"}
    assert "disables nvidia" in node.report()["driver_not_loaded"].summary
    assert advice in plan(node).refused
    faults.off_the_bus(node)
    assert advice in plan(node, "gpu_needs_reboot").refused
    assert "secret" not in repr(node.facts())


def test_a_module_that_is_disabled_after_the_boot_stays_loaded(node):
    node.write("/etc/modprobe.d/a.conf", "alias nvidia off\n")
    assert node.noise() == {"next_boot_without_driver": "fail"}
    assert "remove the line" in plan(node).refused
    node.load(OLD)
    assert "A reload is needed, but" in plan(node, "driver_version_mismatch").refused


def test_a_blacklist_stops_the_boot_but_not_modprobe(node):
    node.write("/etc/modprobe.d/a.conf", "blacklist nvidia\n")
    assert node.noise() == {}
    node.unload()
    assert "keeps the boot from loading nvidia" in node.report()["driver_not_loaded"].summary
    assert (plan(node).repairs, "/etc/modprobe.d/a.conf" in plan(node).notes[0]) == (("driver_load",), True)


def test_a_site_that_loads_a_disabled_module_in_its_own_way_is_healthy(node):
    date_boot(node, 2 * UPTIME)
    node.write("/etc/modprobe.d/a.conf", "install nvidia /bin/false\n", age=2 * UPTIME)
    assert node.noise() == {}


def test_an_unreadable_modprobe_file_costs_only_the_checks_that_need_it(node):
    node.write("/etc/modprobe.d/a.conf", "#" * (2 << 20))
    assert node.noise() == {"next_boot_without_driver": "unknown"}
    node.unload()
    assert node.report()["driver_not_loaded"].status == "fail"


def test_a_module_that_the_kernel_refused_is_loaded_again_only_after_it_changed(node):
    node.unload()
    node.log("nvidia: disagrees about version of symbol module_layout")
    date_boot(node, 2 * UPTIME)
    assert "symbol module_layout" in node.report()["driver_not_loaded"].summary
    assert "symbol module_layout" in plan(node).refused
    date_boot(node, 60)
    assert plan(node).repairs == ("driver_load",)


def test_an_unknown_reason_for_a_failed_probe_is_quoted(node):
    node.unload()
    node.log(*(line for gpu in GPUS for line in ("NVRM: a new reason", f"nvidia: probe of {gpu} failed with error -1")))
    assert "NVRM: a new reason" in node.report()["driver_not_loaded"].summary
    assert "NVRM: a new reason" in plan(node).refused


@pytest.mark.parametrize(("driver", "name"), [("NovaCore", "nova_core"), ("nvidiafb", "nvidiafb")])
def test_another_kernel_driver_is_blacklisted(node, driver, name):
    node.gpu(GPUS[0], driver=driver)
    assert node.noise() == {"nouveau_bound": "fail"}
    assert node.report()["nouveau_bound"].summary == f"{name} holds 1 GPU"
    assert simulated.repair(simulated.engine(node)).state == "succeeded"
    assert f"blacklist {name}\n" in node.at(paths.RIVALS_BLACKLIST).read_text()


def test_nova_is_blacklisted_with_nouveau_since_it_would_take_its_place(node):
    faults.nouveau(node)
    node.write(f"/usr/lib/modules/{KERNEL}/kernel/drivers/gpu/nova-core/nova_core.ko.zst")
    assert plan(node).steps[0].summary == "Blacklist nova_core"


def test_a_cause_is_named_under_an_owners_driver_too(tmp_path):
    node = Node(tmp_path)
    node.os("talos")
    node.gpus(driver="")
    node.write("/etc/modprobe.d/a.conf", "alias nvidia off\n")  # the owner's modprobe does not read this
    assert "disables" not in node.report()["driver_not_loaded"].summary
    for address in GPUS:
        bars(node, address, (0, 0))
    assert "BAR0" in node.report()["driver_not_loaded"].summary


def test_gpus_that_are_kept_for_guests_earn_no_reboot(node):
    node.gpus(driver="pci-stub")
    assert node.noise() == {"nouveau_bound": "warn"}
    node.write("/sys/module/vfio/refcnt")
    assert node.noise() == {}
    assert "pci-stub holds 2 GPUs" in plan(node, gpus=2).refused
    assert plan(node, gpus=3).disruption == "reboot"


def no_address(node):
    node.gpu(GPUS[0], driver="")
    bars(node, GPUS[0], (0xFB000000, 0x40200), (0, 0))


def no_firmware(node):
    node.log(
        f"nvidia {GPUS[0]}: Direct firmware load for nvidia/{DRIVER}/gsp_ga10x.bin failed with error -2", INIT_FAILED
    )


def no_cable(node):
    node.log(f"NVRM: GPU {GPUS[0]}: GPU does not have the necessary power cables connected.", INIT_FAILED)


@pytest.mark.parametrize(
    ("fault", "cause", "advice"),
    [
        (no_address, f"BAR1 of GPU {GPUS[0]}", "Above 4G Decoding"),
        (no_firmware, f"/lib/firmware/nvidia/{DRIVER}/gsp_ga10x.bin", "firmware-nvidia-gsp"),
        (no_cable, "power cable", "connect the cable"),
        (lambda node: node.gpu(GPUS[0], driver="uio_pci_generic"), "uio_pci_generic holds", "Unbind it"),
    ],
)
def test_no_reboot_for_a_cause_that_outlasts_it(node, fault, cause, advice, monkeypatch):
    monkeypatch.setattr("exporter.host.gather._RECENT_SECONDS", float("inf"))
    fault(node)
    verdict = node.report()["gpu_missing"]
    assert (cause in verdict.summary, advice in verdict.fix, "eboot" in verdict.fix) == (True, True, False)
    assert advice in plan(node).refused
    node.gpu(GPUS[1], driver="")  # a reboot may bring this one back
    assert plan(node).disruption == "reboot"


def test_an_unexplained_failure_is_quoted_and_gets_its_reboot(node):
    node.log(*["NVRM: _kgspBootGspRm: unexpected WPR2 already up", INIT_FAILED] * 2)
    assert "unexpected WPR2 already up" in node.report()["gpu_missing"].summary
    assert plan(node).disruption == "reboot"


def test_the_proprietary_module_can_do_without_firmware(node):
    node.driver(flavour="proprietary")
    with_firmware_names(node)
    no_firmware(node)
    assert plan(node, "next_boot_without_driver").findings == ()
    assert "firmware file" not in node.report()["gpu_missing"].summary


def test_the_upper_half_of_a_wide_bar_is_not_unassigned(node):
    node.unload()
    node.gpus(driver="")
    for address in GPUS:
        bars(node, address, (1 << 40, 0x14220C), (0, 0), (2 << 40, 0x14220C))
    assert plan(node).repairs == ("driver_load",)
    for address in GPUS:
        bars(node, address, (1 << 40, 0x14220C), (0, 0), (0, 0))
    assert "BAR2" in plan(node).refused


@pytest.mark.parametrize(
    "place", [f"/lib/firmware/nvidia/{DRIVER}/gsp_ga10x.bin.zst", f"/opt/fw/nvidia/{DRIVER}/gsp_ga10x.bin"]
)
def test_an_open_module_without_its_firmware_is_not_loaded_or_booted_into(node, place):
    with_firmware_names(node)
    assert node.noise() == {"next_boot_without_driver": "fail"}
    node.load(OLD)
    faults.off_the_bus(node)
    for check in ("driver_version_mismatch", "gpu_needs_reboot", "next_boot_without_driver"):
        assert "GSP firmware" in plan(node, check).refused
    node.write("/sys/module/firmware_class/parameters/path", "/opt/fw\n")
    node.write(place)
    assert node.report()["next_boot_without_driver"].status == "pass"


def test_a_stale_initramfs_is_rebuilt_along_with_the_reload(node):
    node.load(OLD)
    path = initramfs(node, OLD)
    verdict = node.report()["driver_version_mismatch"]
    assert f"{path} holds module {OLD}" in verdict.summary
    assert ("update-initramfs" in verdict.fix, "reboot" in verdict.fix) == (True, False)
    run = simulated.repair(Engine(Settings(node.path), machine=Machine(node)), "driver_version_mismatch")
    assert (run.state, run.repairs) == ("succeeded", ("driver_build", "driver_reload"))
    assert node.noise() == {}


@pytest.mark.parametrize("machine", [Machine, simulated.Simulated])
def test_a_reboot_waits_for_a_rebuild_that_worked(node, machine):
    initramfs(node, OLD)
    faults.off_the_bus(node)
    assert node.report()["gpu_needs_reboot"].fix.startswith("Do not reboot yet")
    engine = Engine(Settings(node.path), machine=machine(node))
    simulated.repair(engine, "gpu_needs_reboot")
    assert ("systemctl reboot" in engine.machine.commands) == (machine is Machine)


def test_an_initramfs_is_opened_only_after_an_update_and_rebuilt_only_with_room(node, monkeypatch):
    initramfs(node, OLD, age=3 * UPTIME)
    date_boot(node, 2 * UPTIME)
    assert node.facts().boot.initramfs is None
    date_boot(node, 60)
    node.os("rocky", "9", like="rhel")
    assert commands(plan(node)) == [f"dracut --force /boot/initrd.img-{KERNEL} {KERNEL}"]
    monkeypatch.setattr(build_logs, "free_bytes", lambda *_: 0)
    assert "no room" in plan(node).refused


def test_a_pass_says_that_the_initramfs_could_not_be_searched(node):
    node.write(f"/boot/initrd.img-{KERNEL}", b"\x02\x21\x4c\x18 packed with lz4", age=3 * UPTIME)
    date_boot(node, 60)
    assert node.noise() == {}
    assert "could not be searched" in node.report()["next_boot_without_driver"].summary


def test_an_old_module_that_the_boot_loaded_from_elsewhere_earns_no_reboot(node):
    node.load(OLD)
    date_boot(node, 2 * UPTIME)
    assert "already been replaced" in plan(node, "driver_version_mismatch", "gpu_missing", gpus=3).refused
    node.write(f"/boot/initrd.img-{KERNEL}", b"\x02\x21\x4c\x18 packed with lz4", age=3 * UPTIME)
    assert "probably from the initramfs" in node.report()["driver_version_mismatch"].summary
    date_boot(node, 60)
    assert "initramfs" not in node.report()["driver_version_mismatch"].summary


@pytest.mark.parametrize(
    ("image", "version"),
    [
        (_zstd().compress(images.cpio({"lib/modules/6/nvidia.ko.xz": lzma.compress(images.module(OLD))})), OLD),
        (images.cpio({"lib/modules/6/nvidia-current.ko.gz": gzip.compress(images.module(OLD))}), OLD),
        (bz2.compress(images.cpio({"lib/modules/6/nvidia-drm.ko": images.module(OLD)})), ""),
        (gzip.compress(images.cpio({"init": b"x" * 999})[:600]), None),
    ],
    ids=["zstd", "plain", "other modules", "cut short"],
)
def test_the_forms_of_an_image(node, image, version):
    node.load(OLD)
    node.write(f"/boot/initramfs-{KERNEL}.img", image)
    found = node.facts().boot.initramfs.version
    assert isinstance(found, Unknown) if version is None else found == version
    assert "unknown" not in node.noise().values()
