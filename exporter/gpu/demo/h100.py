"""One simulated H100. Its values are a function of the time alone, and follow one another as a real GPU's do."""

import math
from collections.abc import Mapping

from exporter.gpu import health
from exporter.gpu.readings import Gpu, Process, Series

DRIVER = "590.48.01"
POWER_DRAW = ("power.draw [W]", "power.draw.average [W]", "power.draw.instant [W]")

_MIB, _MHZ = 1 << 20, 1_000_000
_MEMORY, _RESERVED = 81559 * _MIB, 479 * _MIB
_IDLE_WATTS, _LOAD_WATTS = 72, 580
_LINKS = 18
_BUSES = (0x18, 0x2A, 0x3A, 0x5D, 0x9A, 0xAB, 0xBA, 0xDB)
_MEAN_LOAD = (0.95, 0.95, 0.95, 0.95, 0.55, 0.35, 0, 0.5)
"""Four GPUs train, two serve, one is idle, and the last is shared."""
_SWING = 0.15
_MIG_INSTANCES = ((2, "3g.40gb", 40192), (3, "2g.20gb", 20096), (9, "1g.10gb", 9984))
_REASONS = (
    *("gpu_idle", "applications_clocks_setting", "sw_power_cap", "hw_slowdown", "sync_boost"),
    *("sw_thermal_slowdown", "hw_thermal_slowdown", "hw_power_brake_slowdown"),
)

_STEADY: Mapping[str, float] = {
    "compute_cap": 9.0,
    "compute_mode": 0,
    "persistence_mode": 1,
    "gpu_recovery_action": 0,
    **dict.fromkeys(("pcie.link.gen.current", "pcie.link.gen.gpucurrent", "pcie.link.gen.max"), 5),
    **dict.fromkeys(("pcie.link.width.current", "pcie.link.width.max"), 16),
    "memory.total [MiB]": _MEMORY,
    "memory.reserved [MiB]": _RESERVED,
    **{
        f"{name} [W]": 700 for name in ("power.limit", "enforced.power.limit", "power.default_limit", "power.max_limit")
    },
    "power.min_limit [W]": 200,
    **dict.fromkeys(("clocks.max.graphics [MHz]", "clocks.max.sm [MHz]"), 1980 * _MHZ),
    **dict.fromkeys(("clocks.max.memory [MHz]", "clocks.current.memory [MHz]"), 2619 * _MHZ),
    "clocks_event_reasons.supported": 0x1FF,
    **{f"clocks_event_reasons.{name}": 0 for name in ("active", *_REASONS)},
    **{f"clocks_event_reasons_counters.{name} [us]": 0 for name in ("sw_power_cap", *_REASONS[4:])},
    **dict.fromkeys(("ecc.mode.current", "ecc.mode.pending"), 1),
    **{
        f"ecc.errors.{kind}.{period}.{place}": 0
        for kind in ("corrected", "uncorrected")
        for period in ("volatile", "aggregate")
        for place in ("total", "dram", "device_memory", "sram")
    },
    **{f"remapped_rows.{name}": 0 for name in ("correctable", "uncorrectable", "pending", "failure")},
    health.SRAM_THRESHOLD: 0,
    health.INFOROM_VALID: 1,
    "fabric.state": 3,
    "fabric.status": 0,
    "fabric.cliqueId": 0,
    "fabric.health.summary": 1,
    "fabric.health.bandwidth": 0,
    "fabric.health.route_unhealthy": 0,
}


def uuid(index: int) -> str:
    return f"de300000-0000-4000-8000-{index:012d}"


def mig_uuid(index: int, instance: int) -> str:
    return f"de300000-0000-4000-{9000 + instance}-{index:012d}"


def address(index: int) -> str:
    return f"{index // len(_BUSES):08X}:{_BUSES[index % len(_BUSES)]:02X}:00.0"


def read(index: int, count: int, elapsed: float, mig: bool) -> Gpu:
    mean = _MEAN_LOAD[index % len(_MEAN_LOAD)]
    swing, pace = min(_SWING, mean, 1 - mean), math.tau / (90 + 13 * (index % 8))
    load = mean + swing * math.sin(pace * elapsed + index)
    load_so_far = mean * elapsed + swing / pace * (math.cos(index) - math.cos(pace * elapsed + index))
    used = round(70_000 * (0.8 * mean + 0.2 * load)) * _MIB
    watts = round(_IDLE_WATTS + _LOAD_WATTS * load, 2)
    temperature = round(31 + index % 3 + 40 * load)

    fields = {
        **_STEADY,
        "index": index,
        "count": count,
        **dict.fromkeys(("mig.mode.current", "mig.mode.pending"), int(mig)),
        "pstate": 0,
        "memory.used [MiB]": used,
        "memory.free [MiB]": _MEMORY - _RESERVED - used,
        "temperature.gpu": temperature,
        "temperature.gpu.tlimit": 85 - temperature,
        "temperature.memory": temperature + 6,
        **dict.fromkeys(POWER_DRAW, watts),
        **dict.fromkeys(("clocks.current.graphics [MHz]", "clocks.current.sm [MHz]"), (1980 if mean else 345) * _MHZ),
        "clocks.current.video [MHz]": (1545 if mean else 765) * _MHZ,
        **dict.fromkeys(("clocks_event_reasons.active", "clocks_event_reasons.gpu_idle"), int(not mean)),
    }
    series: dict[Series, float] = {
        ("energy_joules_total", ()): round(_IDLE_WATTS * elapsed + _LOAD_WATTS * load_so_far, 3),
        ("pcie_replays_total", ()): 0,
        health.UNREPAIRABLE: 0,
        **_pcie("", (), load),
        **_links(),
    }
    if mig:
        processes = _split(index, load, used, series)
    else:
        processes = [Process(4100 + index, "python3", used)] if mean else []
        fields |= {"utilization.gpu [%]": round(load, 2), "utilization.memory [%]": round(0.6 * load, 2)}
        fields |= {f"utilization.{engine} [%]": 0 for engine in ("encoder", "decoder", "jpeg", "ofa")}
        series |= _activity("", (), load) | {("dram_activity_ratio", ()): round(0.55 * load, 3)}
        series |= {(f"nvlink_throughput_{way}_bytes_per_second", ()): round(9e10 * load) for way in ("tx", "rx")}
    return Gpu(uuid(index), address(index), "", info(index), fields, series, processes, minor=index)


def info(index: int) -> dict[str, str]:
    return {
        "uuid": f"GPU-{uuid(index)}",
        "name": "Simulated H100 80GB HBM3",
        "driver_model.current": "[N/A]",
        "driver_model.pending": "[N/A]",
        "vbios_version": "00.00.00.00.00",
        "driver_version": DRIVER,
        "pci.bus_id": address(index),
        "serial": f"SIMULATED{index:04d}",
        "compute_cap": "9.0",
        "pci.sub_device_id": "0x16C110DE",
        "index": str(index),
        "cuda_version": "13.1",
    }


def _links() -> dict[Series, float]:
    series: dict[Series, float] = {}
    for link in (("link", str(number)) for number in range(_LINKS)):
        series["nvlink_up", (link,)] = 1
        series |= {("nvlink_errors_total", (link, ("type", kind))): 0 for kind in ("replay", "recovery", "crc")}
    return series


def _pcie(prefix: str, labels: tuple[tuple[str, str], ...], load: float) -> dict[Series, float]:
    peaks = {"tx": 9e8, "rx": 4e9}
    return {(f"{prefix}pcie_throughput_{way}_bytes_per_second", labels): round(peaks[way] * load) for way in peaks}


def _activity(prefix: str, labels: tuple[tuple[str, str], ...], load: float) -> dict[Series, float]:
    shares = {"sm_activity": 0.9, "sm_occupancy": 0.4, "tensor_activity": 0.6}
    return {(f"{prefix}{name}_ratio", labels): round(share * load, 3) for name, share in shares.items()}


def _split(index: int, load: float, used: int, series: dict[Series, float]) -> list[Process]:
    """Add the MIG instances' series, and return the one process that runs in each."""
    processes = []
    whole = sum(size for _, _, size in _MIG_INSTANCES)
    for instance, profile, size in _MIG_INSTANCES:
        labels = (("gpu_instance_id", str(instance)),)
        own = used // _MIB * size // whole * _MIB
        identity = (
            ("mig_uuid", mig_uuid(index, instance)),
            *labels,
            ("compute_instance_id", "0"),
            ("profile", profile),
        )
        memory = {"total": size * _MIB, "used": own, "free": size * _MIB - own, "reserved": 0}
        series["mig_info", identity] = 1
        series["mig_graphics_activity_ratio", labels] = round(load, 3)
        series |= {(f"mig_memory_{part}_bytes", labels): amount for part, amount in memory.items()}
        series |= _activity("mig_", labels, load) | _pcie("mig_", labels, load * size / whole)
        processes.append(Process(5000 + 10 * index + instance, "tritonserver", own, str(instance), "0"))
    return processes
