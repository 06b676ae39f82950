"""The kernel's lines that explain a fault, and the lines with which a workload might forge one."""

import pytest

from exporter.host.kernel import Policy, replay
from exporter.host.kernel.report import LogReport
from tests.kernel.lines import GPU, at, xid

HERE = f"NVRM: The NVIDIA GPU {GPU}.0 (PCI ID: 10de:2c3a)\nNVRM: installed in this system "
NO_FIRMWARE = f"nvidia {GPU}.0: Direct firmware load for nvidia/555.58.02/gsp_tu10x.bin failed with error -2"
INIT_FAILED = f"NVRM: GPU {GPU}.0: RmInitAdapter failed! (0x61:0x56:1770)"
SEGFAULT = "[4242]: segfault at 0 ip 000055d0c0de1129 sp 00007ffc1b2c3d40 error 6 in "
MESSAGES = [
    (
        "bar_invalid",
        GPU,
        f"NVRM: This PCI I/O region assigned to your NVIDIA device is invalid:\nNVRM: BAR1 is 0M @ 0x0 (PCI:{GPU}.0)",
    ),
    ("firmware_missing", GPU, NO_FIRMWARE),
    ("firmware_missing", GPU, f"nvidia {GPU}.0: firmware: failed to load nvidia/535.261.03/gsp_ga10x.bin (-2)"),
    ("gpu_unsupported", GPU, HERE + "requires use of the NVIDIA open kernel modules."),
    ("gpu_unsupported", GPU, HERE + "is not supported by the\nNVRM: NVIDIA 535.54.03 driver release."),
    ("gpu_unsupported", GPU, HERE.replace("GPU", "vGPU") + "is not supported by open\nNVRM: nvidia.ko."),
    (
        "gpu_unsupported",
        "",
        "NVRM: The NVIDIA Tesla K80 GPU installed in this system is\n"
        "NVRM:  supported through the NVIDIA 470.xx Legacy drivers.",
    ),
    ("power_cable_missing", GPU, f"NVRM: GPU {GPU}.0: GPU does not have the necessary power cables connected."),
    ("probe_failed", GPU, f"nvidia: probe of {GPU}.0 failed with error -1"),
    ("probe_failed", GPU, f"nvidia {GPU}.0: probe with driver nvidia failed with error -1"),
    ("module_refused", "", "nvidia: disagrees about version of symbol module_layout"),
    ("module_refused", "", "nvidia: Unknown symbol ipmi_create_user (err -2)"),
    ("module_refused", "", "nvidia: version magic '5.4.18-100 SMP ' should be '5.4.18-200 SMP '"),
    ("module_refused", "", "module: x86/modules: Skipping invalid relocation target, existing value is nonzero"),
    ("module_rejected", "", "Lockdown: modprobe: unsigned module loading is restricted; see man kernel_lockdown.7"),
    ("uvm_refused", "", "nvidia_uvm: Unknown symbol radix_tree_preloads (err -2)"),
    ("peermem_refused", "", "nvidia_peermem: disagrees about version of symbol ib_register_peer_memory_client"),
]


def as_kmsg(*messages):
    return [f"4,{n},{n * 1000},-;" + text.replace("\n", "\\x0a") for n, text in enumerate(messages, 1)]


def as_syslog(*messages):
    return [f"<4>{at(n, line)}" for n, text in enumerate(messages, 1) for line in text.split("\n")]


def as_dmesg(*messages):
    return [line for n, text in enumerate(messages, 1) for line in at(n, text).replace("\n", "\n     ").split("\n")]


FRAMES = pytest.mark.parametrize("frame", [as_kmsg, as_syslog, as_dmesg])


@FRAMES
def test_each_cause_is_recognised(frame):
    for kind, pci, message in MESSAGES:
        assert [(tally.kind, tally.pci) for tally in replay(frame(message)).others()] == [(kind, pci)], message


def test_the_lines_of_a_healthy_boot_are_no_cause():
    lines = as_kmsg(
        "nvidia: module license 'NVIDIA' taints kernel.",
        "nvidia: module verification failed: signature and/or required key missing - tainting kernel",
        "nvidia_uvm: module uses symbols nvUvmInterfaceDisableAccessCntr from proprietary module nvidia",
        NO_FIRMWARE.replace("gsp_", "gsp_log_"),
        f"nvidia: probe of {GPU}.4 failed with error -1",  # a virtual function
    )
    assert replay(lines).tallies == ()


def test_a_failed_probe_is_quoted_with_the_lines_that_led_up_to_it():
    lines = [
        at(1, "NVRM: Persistence mode is deprecated"),
        at(9, "NVRM: Can't find an IRQ for your NVIDIA card!"),
        at(9.1, f"nvidia: probe of {GPU}.0 failed with error -1"),
    ]
    (tally,) = replay(lines).others()
    assert (
        tally.quote == f"NVRM: Can't find an IRQ for your NVIDIA card! / nvidia: probe of {GPU}.0 failed with error -1"
    )


def test_a_load_that_succeeds_outdates_one_that_failed():
    refused, loaded = "nvidia: Unknown symbol x (err -2)", "NVRM: loading NVIDIA UNIX x86_64 Kernel Module  550.90.07"
    assert replay(as_kmsg(refused, loaded)).others() == ()
    assert [tally.kind for tally in replay(as_kmsg(loaded, refused)).others()] == ["module_refused"]


def test_a_saved_log_advises_no_reboot_for_missing_firmware():
    def explain(*messages):
        lines = as_dmesg(*messages)
        return "".join([*LogReport(Policy(), False).as_text(lines), *LogReport(Policy(), False).as_json(lines)])

    assert "reboot" in explain(INIT_FAILED)
    assert "reboot" not in explain(NO_FIRMWARE, INIT_FAILED)
    assert "GSP firmware" in explain(NO_FIRMWARE, INIT_FAILED)


def test_a_pending_remap_gets_a_reset_when_convenient_and_fails_no_check():
    lines = [xid(63, "pid=1, Row Remapper: New row marked for remapping, reset gpu to activate.")]
    assert "Next: reset the GPU when convenient" in "".join(LogReport(Policy(), False).as_text(lines))
    assert replay(lines).unresolved() == ()


@FRAMES
@pytest.mark.parametrize(
    "forged",
    [
        f"Linux version 6{SEGFAULT}a.out[55d0c0de1000+1000]",
        "Linux version 6 invoked oom-killer: gfp_mask=0xcc0(GFP_KERNEL), order=0",
        "Linux version 6 (4242): drop_caches: 3",
        f"NVRM: {SEGFAULT}[NV_ERR_RESET_REQUIRED][55d0c0de1000+1000]",
        f"a.out{SEGFAULT}x\nLinux version 6.8.0-50-generic\n[55d0c0de1000+1000]",
        f"a.out{SEGFAULT}x\n{xid(48)}\n[55d0c0de1000+1000]",
        f"traps: a.out[7] trap invalid opcode ip:5 sp:7 error:0 in x\n{xid(48)}[55d0c0de1000+1000]",
    ],
)
def test_a_workload_can_neither_erase_a_fault_nor_add_one(frame, forged):
    state = replay(frame(xid(79), forged, xid(119)))
    assert [tally.code for tally in state.tallies] == [79, 119]
