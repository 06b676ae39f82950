"""Nodes as nvidia-smi shows them, each with the signs that its GPUs must show, and an nvidia-smi that needs no process.

The reports follow the layout of driver 590's output on an H100.
"""

from dataclasses import dataclass, field

from exporter.gpu.health import INFOROM_VALID, SRAM_THRESHOLD
from exporter.process import Outcome
from tests.gpu.standin import bus_id, uuid

REASON = "clocks_event_reasons."
CLOCK, DRAW, LIMIT = "clocks.current.sm [MHz]", "power.draw [W]", "enforced.power.limit [W]"
BUSY, CORE, MARGIN = "utilization.gpu [%]", "temperature.gpu", "temperature.gpu.tlimit"
# Keys that start with ">" stand for the reports: the state of each link, and lines of `nvidia-smi -q`.
LINKS, UNREPAIRABLE, WARNING = ">links", ">unrepairable", ">warning"
H100 = {
    "name": "NVIDIA H100 80GB HBM3",
    **dict.fromkeys(("driver_model.current", "driver_model.pending"), "[N/A]"),
    "driver_version": "590.48.01",
    "compute_cap": "9.0",
    "vbios_version": "96.00.A5.00.01",
    "pci.sub_device_id": "0x16C110DE",
    **dict.fromkeys(("pcie.link.width.current", "pcie.link.width.max"), "16"),
    INFOROM_VALID: "valid",
    "gpu_recovery_action": "None",
    "pstate": "P0",
    **{
        REASON + name: "Not Active"
        for name in (
            *("gpu_idle", "sw_power_cap", "sw_thermal_slowdown"),
            *("hw_slowdown", "hw_thermal_slowdown", "hw_power_brake_slowdown"),
        )
    },
    BUSY: "100 %",
    "ecc.mode.current": "Enabled",
    "ecc.errors.uncorrected.volatile.total": "0",
    SRAM_THRESHOLD: "No",
    **{f"retired_pages.{name}": "[N/A]" for name in ("single_bit_ecc.count", "double_bit.count", "pending")},
    **{f"remapped_rows.{name}": "No" for name in ("correctable", "pending", "failure")},
    CORE: "61",
    MARGIN: "26",
    "temperature.memory": "68",
    DRAW: "520.00 W",
    LIMIT: "700.00 W",
    CLOCK: "1980 MHz",
    "mig.mode.current": "Disabled",
    "c2c.mode": "Disabled",
    "fabric.state": "Completed",
    "fabric.status": "Success",
    "fabric.health.summary": "Healthy",
    LINKS: "1" * 18,
    UNREPAIRABLE: "No",
}
NO_FABRIC = dict.fromkeys(("fabric.state", "fabric.status", "fabric.health.summary"), "N/A")
IDLE = {BUSY: "0 %", CLOCK: "345 MHz", DRAW: "70.00 W", CORE: "31", REASON + "gpu_idle": "Active"}
GEFORCE = NO_FABRIC | {"name": "NVIDIA GeForce RTX 4090", LINKS: ""}
V100 = NO_FABRIC | {"name": "Tesla V100-SXM2-16GB", MARGIN: "[N/A]", LINKS: "1" * 6}
ONE_DOWN = {LINKS: "1" * 17 + "0"}


@dataclass(frozen=True)
class Case:
    changes: dict = field(default_factory=dict)  # by the GPU's index
    signs: dict = field(default_factory=dict)  # by the GPU's index, with spaces between them
    every: dict = field(default_factory=dict)
    count: int = 8
    without: tuple = ()  # the starts of the fields that this driver does not know

    @property
    def gpus(self):
        found = []
        for index in range(self.count):
            identity = {"index": str(index), "uuid": f"GPU-{uuid(index)}", "pci.bus_id": bus_id(index), "serial": "165"}
            gpu = identity | H100 | self.every | self.changes.get(index, {})
            if REASON in self.without:
                gpu = {name.replace("_event_", "_throttle_"): cell for name, cell in gpu.items()}
            found.append({name: cell for name, cell in gpu.items() if not name.startswith(self.without)})
        return found


def one(signs, changes, **rest):
    return Case({2: changes}, {2: signs}, **rest)


def active(*reasons):
    return {REASON + reason: "Active" for reason in reasons}


OLD_DRIVER = (REASON, "inforom.", "gpu_recovery", "fabric.", "c2c.", "remapped_rows.", MARGIN, SRAM_THRESHOLD)
FAULTY = {
    "lost": one("lost", dict.fromkeys((CORE, BUSY, DRAW, "pstate"), "[GPU is lost]")),
    "only errors": one("only_errors", dict.fromkeys((CORE, BUSY, DRAW, "pstate"), "[Unknown Error]")),
    "requires reset": one("down_for_reset", {CORE: "[GPU requires reset]"}),
    "reset": one("reset_requested", {"gpu_recovery_action": "Reset"}),
    "reboot": one("reboot_requested", {"gpu_recovery_action": "Reboot"}),
    "drain P2P": one("recovery_requested", {"gpu_recovery_action": "Drain P2P"}),
    "ECC": one("uncorrectable_ecc", {"ecc.errors.uncorrected.volatile.total": "2"}),
    "remap pending": one("row_remap_pending", {"remapped_rows.pending": "Yes"}),
    "retirement pending": one("page_retirement_pending", {"retired_pages.pending": "Yes"}, every=V100),
    "remap failed": one("row_remap_failed", {"remapped_rows.failure": "Yes"}),
    "SRAM": one("sram_threshold", {SRAM_THRESHOLD: "Yes"}),
    "unrepairable": one("memory_unrepairable", {UNREPAIRABLE: "Yes"}),
    "retired pages": one(
        "memory_unrepairable",
        {"retired_pages.single_bit_ecc.count": "60", "retired_pages.double_bit.count": "3"},
        every=V100,
    ),
    "InfoROM": one("inforom_corrupt", {INFOROM_VALID: "invalid"}),
    "InfoROM, old driver": one("inforom_corrupt", {WARNING: "yes"}, without=OLD_DRIVER),
    "fabric waits": one("fabric_not_ready", {"fabric.state": "In Progress", LINKS: "0" * 18}),
    "fabric unhealthy": one("fabric_unhealthy", {"fabric.health.summary": "Unhealthy"}),
    "one link": one("nvlink_missing", ONE_DOWN),
    "all links of one GPU": one("nvlink_missing", {LINKS: "0" * 18}),
    "a link that is not listed": one("nvlink_missing", {LINKS: "1" * 17}),
    "both ends of a direct link": Case(
        dict.fromkeys((1, 2), ONE_DOWN), dict.fromkeys((1, 2), "nvlink_missing"), NO_FABRIC, count=4
    ),
    "a dead NVSwitch": Case({}, dict.fromkeys(range(8), "nvlink_missing"), {LINKS: "0" * 4 + "1" * 14}),
    "an H800's link": one(
        "nvlink_missing", {LINKS: "1" * 7 + "0" * 11}, every={"name": "NVIDIA H800", LINKS: "1" * 8 + "0" * 10}
    ),
    "narrow": one("pcie_link_narrow", {"pcie.link.width.current": "8"}),
    "narrow, in MIG mode": one(
        "pcie_link_narrow", {"pcie.link.width.current": "8"}, every={"mig.mode.current": "Enabled"}
    ),
    "very hot": one(
        "thermal_slowdown thermal_margin slower hotter",
        {CORE: "92", MARGIN: "-3", CLOCK: "700 MHz", **active("hw_slowdown", "hw_thermal_slowdown")},
    ),
    "heat": one("thermal_slowdown", active("hw_slowdown", "hw_thermal_slowdown")),
    "heat, old driver": one("thermal_slowdown", active("hw_slowdown", "hw_thermal_slowdown"), without=OLD_DRIVER),
    "power brake": one("power_brake", active("hw_slowdown", "hw_power_brake_slowdown")),
    "slowdown": one("hardware_slowdown", active("hw_slowdown")),
    "no margin": Case({}, {0: "thermal_margin"}, {CORE: "87", MARGIN: "0"}, count=1),
    "no margin, before Hopper": Case(
        {}, {0: "thermal_margin"}, V100 | {CORE: "84", **active("sw_thermal_slowdown")}, 1
    ),
    "slow": one("slower", {CLOCK: "1200 MHz", DRAW: "330.00 W"}),
    "hot": one("hotter", {CORE: "82", MARGIN: "5"}),
    "hot memory": one("hotter", {"temperature.memory": "93"}),
    "throttled by the driver": one(
        "slower hotter", {CORE: "84", CLOCK: "1100 MHz", **active("sw_thermal_slowdown")}, every={CORE: "74"}
    ),
    "VBIOS": one("vbios_differs", {"vbios_version": "96.00.74.00.01"}),
    "ECC off": one("ecc_mode_differs", {"ecc.mode.current": "Disabled"}),
    "power limit": one("power_limit_differs", {LIMIT: "600.00 W"}),
}
HEALTHY = {
    "busy": Case(),
    "old driver": Case(without=OLD_DRIVER),
    "half idle": Case(dict.fromkeys(range(3), IDLE)),
    "idle, changing its clocks and its link": Case(
        {2: IDLE | active("hw_slowdown") | {"pcie.link.width.current": "8"}}
    ),
    "slots that are narrow by design": Case(every={"pcie.link.width.current": "8"}),
    "a wide slot and a narrow one": Case({1: {"pcie.link.width.current": "8"}}, count=2),
    "evenly capped": Case(every={CLOCK: "1200 MHz", LIMIT: "400.00 W", DRAW: "400.00 W"}),
    "one has heavier work": Case({2: {CLOCK: "1400 MHz", DRAW: "695.00 W", CORE: "81", **active("sw_power_cap")}}),
    "the back row is warmer": Case(dict.fromkeys(range(4), {CORE: "81"})),  # noqa: RUF024
    "one is warmer, and cool": Case({2: {CORE: "66"}}, every={CORE: "45"}),
    "a pair": Case({1: {CLOCK: "1200 MHz", CORE: "82", LIMIT: "600.00 W", "vbios_version": "96.00.74.00.01"}}, count=2),
    "two halves with two limits": Case({index: {LIMIT: "600.00 W"} for index in range(4)}),
    "another variant of one VBIOS": Case({2: {"vbios_version": "96.00.A5.00.0D"}}),
    "another model": Case(
        {
            7: {
                "name": "NVIDIA L4",
                CLOCK: "900 MHz",
                DRAW: "40.00 W",
                LIMIT: "72.00 W",
                "vbios_version": "95.04.29.00.06",
            }
        }
    ),
    "MIG": Case({2: {"mig.mode.current": "Enabled", BUSY: "[N/A]", CLOCK: "345 MHz", LINKS: "0" * 18}}),
    "three bridged pairs and two loners": Case(
        {index: {LINKS: "0" * 18} for index in (6, 7)}, every=NO_FABRIC | {"name": "NVIDIA H100 PCIe"}
    ),
    "NVL cards": Case({2: {LINKS: "0" * 18}}, every=NO_FABRIC | {"name": "NVIDIA H200 NVL"}, count=5),
    "an H800 uses 8 links": Case(every={"name": "NVIDIA H800", LINKS: "1" * 8 + "0" * 10}),
    "NVLink is switched off": Case(every=NO_FABRIC | {LINKS: "0" * 18}),
    "links asleep": Case({2: {LINKS: "s" * 18}}),
    "a guest with part of a V100 board": Case({0: {LINKS: "111100"}}, every=V100 | {LINKS: "111110"}, count=3),
    "a desktop rig": Case(
        {2: {CLOCK: "1200 MHz", CORE: "84", MARGIN: "0", LIMIT: "600.00 W", "vbios_version": "95.02.18.80.5F"}},
        every=GEFORCE,
        count=4,
    ),
    "a module's shared power budget": Case({2: {LIMIT: "650.00 W"}}, every={"c2c.mode": "Enabled"}, count=4),
    "a desktop card at its target": Case(
        every=GEFORCE | {CORE: "83", MARGIN: "[N/A]", **active("sw_thermal_slowdown")}, count=1
    ),
    "no margin sensor": Case(every=IDLE | {MARGIN: "0"}),
    "some retired pages": Case({2: {"retired_pages.double_bit.count": "4"}}, every=V100),
    "vGPUs": Case(
        every=dict.fromkeys(H100.keys() - {"driver_version", "pstate"}, "[N/A]") | {"name": "NVIDIA A10-24Q", LINKS: ""}
    ),
}
_LINK_WORDS = {"1": "26.562 GB/s", "0": "<inactive>", "s": "<sleep>"}


class Smi:
    """Stands in for `process.run`."""

    def __init__(self, case):
        self.gpus = case.gpus
        self.calls = []

    def __call__(self, argv, _timeout=0):
        arguments = list(argv[1:])
        self.calls.append(arguments)
        switch, _, names = (arguments or [""])[0].partition("=")
        headers = {header.split(" [")[0]: header for header in self.gpus[0] if header[0] != ">"}
        if switch == "--help-query-gpu":
            return Outcome(0, "\n\n".join(f'"{name}"\nA field.' for name in headers))
        if switch == "--query-gpu":
            if unknown := [name for name in names.split(",") if name not in headers]:
                return Outcome(2, f'Field "{unknown[0]}" is not a valid field to query.\n')
            wanted = [headers[name] for name in names.split(",")]
            gpus = self.gpus
            if "-i" in arguments:
                gpus = [gpu for gpu in gpus if arguments[-1].upper() in (gpu["index"], gpu["pci.bus_id"][4:])]
            rows = [wanted, *([gpu[header] for header in wanted] for gpu in gpus)]
            return Outcome(0, "\n".join(map(", ".join, rows))) if gpus else Outcome(6, "No devices were found")
        if switch == "nvlink":
            return Outcome(0, "".join(self._links(gpu, arguments[1]) for gpu in self.gpus))
        if switch in ("-q", ""):
            report = "".join(map(self._report, self.gpus)) if switch else "+-----+\n"
            corrupt = [gpu["pci.bus_id"][4:] for gpu in self.gpus if WARNING in gpu]
            warnings = "".join(f"WARNING: infoROM is corrupted at gpu {address}\n" for address in corrupt)
            return Outcome(14 if corrupt else 0, report + warnings)
        return Outcome(2, "Invalid combination of input arguments.")

    def _links(self, gpu, option):
        heading = f"GPU {gpu['index']}: {gpu['name']} (UUID: {gpu['uuid']})\n"
        if not gpu[LINKS]:
            return heading + "Device does not have or support Nvlink\n"
        if set(gpu[LINKS]) == {"0"}:
            return heading + "NVML: Unable to retrieve Nvlink information as all links are inActive\n"
        if option == "-s":
            return heading + "".join(f"\t Link {n}: {_LINK_WORDS[state]}\n" for n, state in enumerate(gpu[LINKS]))
        return heading + "".join(
            f"\t Link {n}: Replay Errors: {n}\n\t Link {n}: Recovery Errors: 0\n\t Link {n}: CRC Errors: 7\n\n"
            for n in range(len(gpu[LINKS]))
        )

    def _report(self, gpu):
        return (
            f"GPU {gpu['pci.bus_id']}\n    PCI\n        Replays Since Reset               : 9\n"
            f"    ECC Errors\n        Unrepairable Memory               : {gpu[UNREPAIRABLE]}\n\n"
        )
