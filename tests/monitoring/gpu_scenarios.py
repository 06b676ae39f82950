"""The scenarios of the rules in gpu-hardware.yaml."""

from tests.monitoring import scenarios as s


def scenarios():
    gpu = s.GPU | {"pci_bus_id": "00000000:3B:00.0"}
    up = s.series("nvidia_smi_gpu_up", gpu, 1)

    def fault(name, values=1):
        return s.series("nvidia_smi_gpu_fault", gpu, values, fault=name)

    def firing(name, severity="warning"):
        return [gpu | {"fault": name, "severity": severity}]

    for alert, minutes, severity, names in (
        ("NvidiaGpuMemoryBeyondRepair", 0, "critical", ("sram_threshold", "memory_unrepairable")),
        ("NvidiaGpuInforomCorrupt", 15, "warning", ("inforom_corrupt",)),
        ("NvidiaGpuNvlinkMissing", 10, "warning", ("nvlink_missing",)),
        ("NvidiaGpuSettingsDiffer", 60, "warning", ("vbios_differs", "ecc_mode_differs", "power_limit_differs")),
    ):
        for name in names:
            yield s.Scenario(alert, [up, fault(name)], minutes, firing(name, severity))
            if minutes:
                yield s.Scenario(alert, [up, fault(name)], minutes - 1)
        yield s.Scenario(alert, [up, fault("lost")], minutes + 5)
    already_named = s.series("ALERTS", s.GPU, 1, alertname="NvidiaGpuNvlinkDown", link="3")
    yield s.Scenario("NvidiaGpuNvlinkMissing", [fault("nvlink_missing"), already_named], 30)

    for alert, name in (
        ("NvidiaGpuHardwareSlowdown", "hardware_slowdown"),
        ("NvidiaGpuThermalMarginLow", "thermal_margin"),
        ("NvidiaGpuSlowerThanSiblings", "slower"),
        ("NvidiaGpuHotterThanSiblings", "hotter"),
    ):
        yield s.Scenario(alert, [up, fault(name, "1 1 1 stale " * 20)], 60, firing(name))
        yield s.Scenario(alert, [up, fault(name, "1 stale _ " * 25)], 60)
        # One burst, also as the first samples of a new exporter.
        yield from (s.Scenario(alert, [up, fault(name, "1 1 1 stale")], minute) for minute in (3, 5, 15, 30))

    def link_errors(kind, values):
        return [s.series("nvidia_smi_nvlink_errors_total", s.GPU, values, link="3", type=kind)]

    alert, on_link = "NvidiaGpuNvlinkErrors", [s.GPU | {"link": "3", "severity": "warning"}]
    for kind, a_minute in (("replay", 1), ("recovery", 1), ("link_recovery", 1), ("crc", 6060), ("symbol", 6060)):
        yield s.Scenario(alert, link_errors(kind, f"0+{a_minute}x40"), 25, on_link)
    in_steps = " ".join(
        str(minute // 3 * 3 * 6060) for minute in range(40)
    )  # as a counter that is read every 3 minutes
    yield s.Scenario(alert, link_errors("crc", in_steps), 25, on_link)
    total = s.series("nvidia_smi_nvlink_errors_total", s.GPU, "0+1x40", type="replay")
    yield s.Scenario(alert, [total], 25, [s.GPU | {"severity": "warning"}])
    yield s.Scenario(alert, link_errors("crc", "0+5940x40"), 30)
    yield s.Scenario(alert, link_errors("replay", "65535x40"), 30)
    yield from (s.Scenario(alert, link_errors("recovery", "0x5 40x40"), minute) for minute in (7, 21))

    def replays(generation, values):
        link = {"pcie_link_gen_max": generation, "pcie_link_width_max": 16, "pcie_replays_total": values}
        return [s.series(f"nvidia_smi_{name}", s.GPU, value) for name, value in link.items()]

    for generation, allowed in ((4, 16), (5, 31)):
        too_many = replays(generation, f"0+{allowed + 1}x40")
        yield s.Scenario("NvidiaGpuPcieReplays", too_many, 25, [s.GPU | {"severity": "warning"}])
        yield s.Scenario("NvidiaGpuPcieReplays", replays(generation, f"0+{allowed - 1}x40"), 30)
    yield s.Scenario("NvidiaGpuPcieReplays", replays(5, "90000x40"), 30)
