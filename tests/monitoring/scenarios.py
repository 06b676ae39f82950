"""For each alert, series that make it fire and series that must not. test_rules.py hands them to promtool."""

from dataclasses import dataclass, field

from exporter.checks.catalogue import CHECKS_WITH_ALERTS
from tools.rules import alert_name

GPU_POD = {"job": "gpu", "instance": "10.0.0.1:9835", "node": "a"}
HOST_POD = {"job": "host", "instance": "10.0.0.2:9836", "node": "a"}
BARE = {"job": "nvidia", "instance": "a:9835"}  # one process, and nobody added a node label
GPU = GPU_POD | {"uuid": "u0"}
ON_BUS = HOST_POD | {"uuid": "u0", "pci_bus_id": "00000000:3B:00.0"}

REPAIR = {"namespace": "gpu", "node": "a", "repair": "a-1"}


@dataclass(frozen=True)
class Scenario:
    alert: str
    series: list
    minute: int
    fires: list = field(default_factory=list)  # the labels of each alert, in full


def series(name, target, values, **labels):
    """`values` is one that holds for good, or promtool's notation at one sample a minute."""
    pairs = ",".join(f'{key}="{value}"' for key, value in (target | labels).items())
    return {"series": f"{name}{{{pairs}}}", "values": values if isinstance(values, str) else f"{values}x100"}


def held(alert, name, target, good, bad, minutes=0, severity="warning"):
    """Fires once the bad value has held for `minutes`, and no sooner."""
    yield Scenario(alert, [series(name, target, bad)], minutes, [target | {"severity": severity}])
    yield Scenario(alert, [series(name, target, good)], minutes + 5)
    if minutes:
        yield Scenario(alert, [series(name, target, bad)], minutes - 1)


def logged(alert, name, target, severity):
    """An event in minute 5 starts its series. It alerts at once, and for ten minutes."""
    event = [series(name, target, "_x5 300x60")]
    yield Scenario(alert, event, 5, [target | {"severity": severity}])
    yield Scenario(alert, event, 14, [target | {"severity": severity}])
    yield Scenario(alert, event, 15)


def _devices():
    for alert, metric, *rest in [
        ("NvidiaGpuExporterCollectionFailing", "last_collect_success", GPU_POD, 1, 0, 10),
        ("NvidiaGpuExporterCollectionSlow", "last_collect_duration_seconds", GPU_POD, 5, 5.1, 10),
        ("NvidiaGpuRecoveryActionNeeded", "gpu_recovery_action", GPU, 0, 1, 0, "critical"),
        ("NvidiaGpuUncorrectableEccErrors", "ecc_errors_uncorrected_volatile_total", GPU, 0, 1, 0, "critical"),
        ("NvidiaGpuRowRemapFailure", "remapped_rows_failure", GPU, 0, 1, 0, "critical"),
        ("NvidiaGpuRowRemapPending", "remapped_rows_pending", GPU, 0, 1),
        ("NvidiaGpuRetiredPagesPending", "retired_pages_pending", GPU, 0, 1),
        ("NvidiaGpuTemperatureHigh", "temperature_gpu", GPU, 85, 86, 10),
        ("NvidiaGpuLost", "gpu_up", GPU | {"pci_bus_id": "00000000:3B:00.0"}, 1, 0, 2, "critical"),
        ("NvidiaGpuFabricUnhealthy", "fabric_state", GPU, 3, 2, 10, "critical"),
        ("NvidiaGpuFabricUnhealthy", "fabric_state", GPU, 0, 1, 10, "critical"),
        ("NvidiaGpuFabricUnhealthy", "fabric_status", GPU, 0, 10, 10, "critical"),
        ("NvidiaGpuFabricUnhealthy", "fabric_health_summary", GPU, 1, 2, 10, "critical"),
        ("NvidiaGpuFabricUnhealthy", "fabric_health_route_unhealthy", GPU, 0, 1, 10, "critical"),
        ("NvidiaGpuFabricUnhealthy", "fabric_health_incorrect_configuration", GPU, 0, 2, 10, "critical"),
    ]:
        yield from held(alert, f"nvidia_smi_{metric}", *rest)
    for spelling in ("event", "throttle"):
        reasons = f"nvidia_smi_clocks_{spelling}_reasons"
        yield from held("NvidiaGpuThermalSlowdown", f"{reasons}_hw_thermal_slowdown", GPU, 0, 1, 5)
        yield from held("NvidiaGpuSoftwareThermalSlowdown", f"{reasons}_sw_thermal_slowdown", GPU, 0, 1, 30)
        yield from held("NvidiaGpuPowerBrake", f"{reasons}_hw_power_brake_slowdown", GPU, 0, 1, 5)

    stuck = [series("nvidia_smi_last_collect_success_timestamp_seconds", GPU_POD, 0)]
    yield Scenario("NvidiaGpuExporterCollectionStale", stuck, 5)
    yield Scenario("NvidiaGpuExporterCollectionStale", stuck, 6, [GPU_POD | {"severity": "warning"}])

    gone, stays = series("nvidia_smi_gpu_info", GPU, "1x4 stale"), series("nvidia_smi_gpu_info", GPU, 1, uuid="u1")
    working, failing = (series("nvidia_smi_last_collect_success", GPU_POD, value) for value in (1, 0))
    fewer = [{"job": "gpu", "instance": GPU_POD["instance"], "node": "a", "severity": "warning"}]
    yield Scenario("NvidiaGpuMissing", [gone, stays, working], 15, fewer)
    yield Scenario("NvidiaGpuMissing", [gone, working], 15, fewer)
    yield Scenario("NvidiaGpuMissing", [gone, stays, working], 14)
    yield Scenario("NvidiaGpuMissing", [gone, stays, failing], 30)
    yield Scenario("NvidiaGpuMissing", [stays, working], 30)
    rollout = [series("nvidia_smi_gpu_info", GPU, up, pod=pod) for pod, up in (("a", "1x4 stale"), ("b", "_x3 1x60"))]
    yield Scenario("NvidiaGpuMissing", [*rollout, working], 30)


def _xids():
    device, host = "nvidia_smi_xid_last_timestamp_seconds", "nvidia_host_xid_last_timestamp_seconds"
    for code in ("48", "62", "64", "74", "95", "119", "120"):
        yield from logged("NvidiaGpuXidCritical", device, GPU | {"xid": code}, "critical")
    for alert, code, severity in ("NvidiaGpuXidCritical", "79", "critical"), ("NvidiaGpuXidWarning", "94", "warning"):
        ours, theirs, level = GPU | {"xid": code}, ON_BUS | {"xid": code}, {"severity": severity}
        yield from logged(alert, device, ours, severity)
        yield from logged(alert, host, theirs, severity)
        yield Scenario(alert, [series(device, GPU, 0, xid="13"), series(host, ON_BUS, 0, xid=f"1{code}")], 1)

        # Both pods report it: one alert, whose labels never change, whichever is scraped first.
        early, late = "_x5 300x60", "_x6 300x60"
        for logs in theirs, {name: value for name, value in theirs.items() if name != "uuid"}:
            for by_device, by_host, owner in (early, early, ours), (early, late, ours), (late, early, logs):
                both = [series(device, ours, by_device), series(host, logs, by_host)]
                yield from (Scenario(alert, both, minute, [owner | level]) for minute in (5, 6, 14))
        second_gpu = ours | {"uuid": "u1"}
        two = [series(host, theirs, early), series(device, second_gpu, late)]
        yield Scenario(alert, two, 7, [theirs | level, second_gpu | level])
        single = BARE | {"uuid": "u0", "xid": code}
        yield Scenario(alert, [series(device, single, 0), series(host, single, 0, pci_bus_id="x")], 2, [single | level])

        # The log could not name either GPU, and they are on different nodes.
        nameless = [HOST_POD | {"node": node, "pci_bus_id": "x", "xid": code} for node in "ab"]
        both = [series(host, nameless[0], early), series(host, nameless[1], late)]
        yield Scenario(alert, both, 7, [labels | level for labels in nameless])
        elsewhere = BARE | {"instance": "b:9835", "pci_bus_id": "x", "xid": code}
        for first, second in (early, late), (late, early):
            both = [series(device, single, first), series(host, elsewhere, second)]
            yield Scenario(alert, both, 7, [single | level, elsewhere | level])

    switch, fault = "nvidia_host_sxid_last_timestamp_seconds", "nvidia_host_kernel_fault_last_timestamp_seconds"
    yield from logged("NvidiaSwitchFatalError", switch, HOST_POD | {"sxid": "20034", "fatal": "true"}, "critical")
    yield Scenario("NvidiaSwitchFatalError", [series(switch, HOST_POD, 0, sxid="12028", fatal="false")], 1)
    yield from logged("NvidiaHostKernelFault", fault, HOST_POD | {"fault": "rm_init_failed"}, "warning")
    yield Scenario("NvidiaHostKernelFault", [series(fault, HOST_POD, 0, fault="api_mismatch")], 1)


def _hosts():
    for check in CHECKS_WITH_ALERTS:
        target, minutes = HOST_POD | {"check": check.name}, check.alert_after // 60
        yield from held(alert_name(check.name), "nvidia_host_check_failed", target, 0, 1, minutes, check.severity)

    warning = [HOST_POD | {"severity": "warning"}]
    unknown = [series("nvidia_host_check_unknown", HOST_POD, 1, check=name) for name in ("cdi_stale", "gpu_missing")]
    yield Scenario("NvidiaHostCheckUnknown", unknown, 60, warning)
    yield Scenario("NvidiaHostCheckUnknown", unknown, 59)
    warned = [series("nvidia_host_check_warning", HOST_POD, 1, check="cdi_stale")]
    yield Scenario("NvidiaHostCheckWarning", warned, 60, [HOST_POD | {"warning": "cdi_stale", "severity": "info"}])
    yield Scenario("NvidiaHostCheckWarning", warned, 59)
    yield Scenario("NvidiaHostCheckUnknown", [series("nvidia_host_check_unknown", HOST_POD, 0, check="cdi_stale")], 70)

    readable = "nvidia_host_kernel_log_readable"
    eight, none = (series("nvidia_host_gpus", HOST_POD, count) for count in (8, 0))
    yield from held("NvidiaHostKernelLogUnreadable", readable, HOST_POD, 1, 0, 15)
    yield Scenario("NvidiaHostKernelLogUnreadable", [series(readable, HOST_POD, 0), eight], 15, warning)
    yield Scenario("NvidiaHostKernelLogUnreadable", [series(readable, HOST_POD, 0), none], 30)

    died = [series(readable, HOST_POD, "1 stale"), series("up", HOST_POD, "1 0x100")]
    yield Scenario("NvidiaHostExporterDown", died, 90, warning)
    yield Scenario("NvidiaHostExporterDown", died, 15)
    yield Scenario("NvidiaHostExporterDown", [series("up", {"job": "not-ours", "instance": "b"}, 0)], 30)

    info = "nvidia_smi_gpu_info"
    yield Scenario("NvidiaGpuMetricsMissing", [eight, series(info, GPU, 1, node="b")], 15, warning)
    yield Scenario("NvidiaGpuMetricsMissing", [eight, series(info, GPU, 1)], 30)
    yield Scenario("NvidiaGpuMetricsMissing", [none], 30)
    bare = series("nvidia_host_gpus", BARE, 8)
    neighbour = series(info, BARE, 1, instance="b:9835")
    yield Scenario("NvidiaGpuMetricsMissing", [bare, neighbour], 15, [BARE | {"severity": "warning"}])
    yield Scenario("NvidiaGpuMetricsMissing", [bare, series(info, BARE, 1)], 30)


def _fleet():
    def fleet(component, *versions):
        return [
            series("nvidia_host_component_info", {"node": node}, "1x1500", component=component, version=version)
            for node, version in enumerate(versions)
        ]

    day, split = 24 * 60, fleet("module_loaded", "570.1", "570.1", "580.2")
    yield Scenario("NvidiaFleetVersionSpread", split, day, [{"component": "module_loaded", "severity": "warning"}])
    yield Scenario("NvidiaFleetVersionSpread", split, day - 1)
    yield Scenario("NvidiaFleetVersionSpread", fleet("toolkit", "1.18", "1.18") + fleet("kernel", "6.8", "6.9"), day)


def _links_and_workloads():
    warning, link = [GPU | {"severity": "warning"}], "nvidia_smi_nvlink_up"
    dropped, down = [series(link, GPU, "1x4 0x100", link="0")], [warning[0] | {"link": "0"}]
    yield from (Scenario("NvidiaGpuNvlinkDown", dropped, minute, down) for minute in (10, 90))
    yield Scenario("NvidiaGpuNvlinkDown", [series(link, GPU, "1x4 0x10 stale _x50 0x20", link="0")], 80, down)
    yield Scenario("NvidiaGpuNvlinkDown", [series(link, GPU, "1x4 0x10 1x20", link="0")], 20)
    yield Scenario("NvidiaGpuNvlinkDown", dropped, 9)
    yield Scenario("NvidiaGpuNvlinkDown", [series(link, GPU, 0, link="0"), series(link, GPU, 1, link="1")], 30)
    yield Scenario("NvidiaGpuNvlinkDown", [*dropped, series("nvidia_smi_mig_mode_current", GPU, 1)], 30)
    earlier_pod = series(link, GPU, "1x4 stale", link="0", instance="10.0.0.9:9835")
    yield Scenario("NvidiaGpuNvlinkDown", [earlier_pod, series(link, GPU, "_x5 0x60", link="0")], 20, down)
    yield Scenario("NvidiaGpuNvlinkDown", [series(link, GPU, "_x10 1x1 0x60", link="0")], 30, down)

    def total(values, target=GPU):
        return series("nvidia_smi_nvlinks_up", target, values)

    yield from (Scenario("NvidiaGpuNvlinkDown", [total("18x4 17x300")], minute, warning) for minute in (10, 290))
    yield Scenario(
        "NvidiaGpuNvlinkDown", [total("18x4 stale", GPU | {"instance": "old"}), total("_x5 17x30")], 20, warning
    )
    yield from (Scenario("NvidiaGpuNvlinkDown", [total(values)], 20) for values in (12, "18x4 17x10 18x20"))
    yield Scenario("NvidiaGpuNvlinkDown", [total("18x4 0x40"), series("nvidia_smi_mig_mode_current", GPU, 1)], 30)

    def lanes(current, load):
        values = {"pcie_link_width_current": current, "pcie_link_width_max": 16, "utilization_gpu_ratio": load}
        return [series(f"nvidia_smi_{name}", GPU, value) for name, value in values.items()]

    def of_the_host(failed, target=HOST_POD):
        return series("nvidia_host_check_failed", target, failed, check="pcie_link_degraded")

    alert = "NvidiaGpuPcieLinkNarrow"
    odd_one = [*lanes(8, 0.9), series("nvidia_smi_gpu_fault", GPU, 1, fault="pcie_link_narrow")]
    yield Scenario(alert, odd_one, 15, warning)
    yield Scenario(alert, [*odd_one, of_the_host(1), of_the_host(0, BARE)], 15, warning)
    yield Scenario(alert, [*odd_one, of_the_host(0)], 30)  # its slot is wired so
    was_wider = [*lanes("16x4 8x500", "0.9x505")[::2], series("nvidia_smi_pcie_link_width_max", GPU, "16x505")]
    yield from (Scenario(alert, was_wider, minute, warning) for minute in (20, 480))
    yield from (Scenario(alert, lanes(*state), 30) for state in ((8, 0.9), ("16x4 8x60", 0), (16, 0.9)))

    alert, long = "NvidiaGpuAllocatedButIdle", "{}x130".format
    holder = {"node": "a", "uuid": "u0", "namespace": "team-a", "pod": "notebook"}
    whole = series("nvidia_smi_gpu_allocation_info", holder, long(1))
    idle, busy = (series("nvidia_smi_utilization_gpu_ratio", GPU, long(load)) for load in (0, 0.5))
    yield Scenario(alert, [whole, idle], 120, [holder | {"severity": "info"}])
    yield from (Scenario(alert, *case) for case in (([whole, idle], 119), ([whole, busy], 125), ([idle], 125)))
    instances = [
        series(name, target, long(value), gpu_instance_id=instance)
        for instance, load in (("1", 0), ("2", 0.5))
        for name, target, value in (
            ("nvidia_smi_gpu_allocation_info", holder, 1),
            ("nvidia_smi_mig_graphics_activity_ratio", GPU, load),
        )
    ]
    yield Scenario(alert, instances, 120, [holder | {"gpu_instance_id": "1", "severity": "info"}])


def phase(name, reason="", held="false", values="0x300", **more):
    """Node a's repair, in a phase since the clock's start, from two replicas."""
    labels = REPAIR | {"checks": "cdi_stale", "phase": name, "reason": reason, "held": held} | more
    return [series("nvidia_remediator_repair_phase_start_timestamp_seconds", labels, values, pod=n) for n in "12"]


def raised(alert, severity, values=1, state="firing", **labels):
    """Another rule's alert on node a."""
    target = HOST_POD | {"namespace": "gpu", "alertname": alert, "severity": severity, "alertstate": state}
    return series("ALERTS", target, values, **labels)


def _summaries():
    unhealthy, degraded, node = "NvidiaGpuNodeUnhealthy", "NvidiaGpuNodeDegraded", {"namespace": "gpu", "node": "a"}
    critical, warning = [node | {"severity": "critical"}], [node | {"severity": "warning"}]
    xid, later = raised("NvidiaGpuXidCritical", "critical", "1x4 stale"), raised("NvidiaGpuLost", "critical", "_x9 1x9")
    yield from (Scenario(unhealthy, [xid, later], minute, critical) for minute in (0, 7, 15))
    yield Scenario(unhealthy, [xid], 15)
    for other in ("NvidiaRemediatorRepairFailed", "KubeNodeNotReady"):
        yield Scenario(unhealthy, [raised(other, "critical")], 5)
    yield Scenario(unhealthy, [raised("NvidiaGpuLost", "page")], 5)
    yield Scenario(unhealthy, [raised("NvidiaGpuLost", "critical", node="")], 5)

    # A repair keeps it firing, but does not start it.
    rebooting = phase("Repairing", held="true", values="0x39 stale")
    yield Scenario(unhealthy, [xid, *rebooting], 40, critical)
    yield Scenario(unhealthy, [xid, *rebooting], 46)
    yield Scenario(unhealthy, rebooting, 5)

    pending = raised("NvidiaHostDriverVersionMismatch", "critical", state="pending")
    stale, hot = raised("NvidiaGpuExporterCollectionStale", "warning"), raised("NvidiaGpuThermalSlowdown", "warning")
    yield Scenario(unhealthy, [pending, stale], 3, critical)
    yield Scenario(unhealthy, [pending, stale], 2)
    yield Scenario(unhealthy, [pending, hot], 5)

    remap = raised("NvidiaGpuRowRemapPending", "warning", "1x4 stale")
    yield Scenario(degraded, [remap, stale], 0, warning)
    yield Scenario(degraded, [remap, *rebooting], 30, warning)
    yield Scenario(degraded, [remap], 5)
    yield Scenario(degraded, [hot], 5)
    yield Scenario(degraded, [stale, raised(unhealthy, "critical")], 5)


def _during_a_repair():
    """No alert begins on a node while its repair runs, and none ends because of the repair."""
    alert, failed = "NvidiaHostGpuNeedsReset", HOST_POD | {"check": "gpu_needs_reset"}
    fault, fires = series("nvidia_host_check_failed", failed, "0x4 1x60"), [failed | {"severity": "critical"}]
    yield Scenario(alert, [fault, *phase("Repairing")], 30)
    yield Scenario(alert, [fault, *phase("Repairing", values="0x9 stale")], 11, fires)
    yield Scenario(alert, [fault, *phase("Repairing", values="_x10 0x60")], 30, fires)
    yield Scenario(alert, [fault, *phase("Repairing", node="b"), *phase("Draining")], 6, fires)


def _repairs():
    controller, repair = {"namespace": "gpu", "instance": "c"}, REPAIR

    warning, critical = {"severity": "warning"}, {"severity": "critical"}
    waiting, quarantined = phase("AwaitingApproval"), phase("Failed", "Quarantined", "true")
    lost = {"reason": "NodeLost", "held": "true"}
    yield Scenario("NvidiaRemediatorAwaitingApproval", waiting, 0, [repair | {"checks": "cdi_stale"} | warning])
    yield Scenario("NvidiaRemediatorAwaitingApproval", phase("Queued"), 5)
    yield Scenario("NvidiaRemediatorStuck", phase("Queued"), 241, [repair | {"phase": "Queued"} | warning])
    yield Scenario("NvidiaRemediatorStuck", phase("Queued"), 240)
    yield Scenario("NvidiaRemediatorStuck", phase("Succeeded"), 241)
    yield Scenario("NvidiaRemediatorRepairFailed", phase("Failed", **lost), 0, [repair | lost | critical])
    yield Scenario("NvidiaRemediatorRepairFailed", quarantined, 5)
    yield Scenario("NvidiaRemediatorQuarantined", quarantined, 0, [repair | critical])
    yield Scenario("NvidiaRemediatorQuarantined", phase("Failed", "Quarantined"), 5)

    # Each need for a person is one alert, whatever happens to the repair meanwhile.
    first, then, last = "0x4 stale", "_x5 0x4 stale", "_x10 0x60"
    joined = [
        *phase("AwaitingApproval", values=first),
        *phase("Pending", values=then, checks="cdi_stale,gpu_missing"),
        *phase("AwaitingApproval", values=last, checks="cdi_stale,gpu_missing"),
    ]
    for minute in (7, 20):
        yield Scenario("NvidiaRemediatorAwaitingApproval", joined, minute, [repair | {"checks": "cdi_stale"} | warning])
    yield Scenario("NvidiaRemediatorAwaitingApproval", [*joined[:2], *phase("Queued", values=then)], 7)
    silent, second = {"reason": "AgentSilent", "held": "false"}, {"repair": "a-2"}
    retried = [*phase("Failed", values=first, **silent), *phase("Pending", values=then, **second)]
    for ending, fires in [
        (phase("Failed", values=last, **silent, **second), [repair | silent | critical]),
        (phase("Failed", values=last, **lost, **second), [repair | lost | second | critical]),
        (phase("Failed", "Quarantined", "true", last, **second), []),
        (phase("Succeeded", values=last, **second), []),
    ]:
        yield Scenario("NvidiaRemediatorRepairFailed", [*retried, *ending], 20, fires)
    yield Scenario("NvidiaRemediatorRepairFailed", retried, 7, [repair | silent | critical])
    for dry, why, fires in ((1, silent, False), (0, silent, True), (1, lost, True)):
        failed = [*phase("Failed", **why), series("nvidia_remediator_dry_run", controller, dry)]
        yield Scenario("NvidiaRemediatorRepairFailed", failed, 5, [repair | why | critical] if fires else [])

    fault, refused = raised("NvidiaHostCdiStale", "critical", "1x9 stale"), phase("Refused", "CannotRepair")
    why = {"namespace": "gpu", "node": "a", "reason": "CannotRepair"}
    yield Scenario("NvidiaRemediatorRefused", [fault, *refused], 5, [why | warning])
    yield Scenario("NvidiaRemediatorRefused", [fault, *refused], 10)
    yield Scenario("NvidiaRemediatorRefused", [fault, *phase("Refused", "DryRun")], 5)
    for read, minute, fires in ((0, 10, [{"namespace": "gpu"} | warning]), (0, 9, []), (1, 30, [])):
        servers = [series("nvidia_remediator_alertmanagers", controller, read, state="read")]
        yield Scenario("NvidiaRemediatorCannotReadAlerts", servers, minute, fires)

    yield Scenario("NvidiaRemediatorRefused", [fault, *phase("Refused", "FenceOnly")], 5)
    after_jobs = [*phase("Queued", "Jobs", values="0x99 stale"), *phase("Queued", "Budget", values="_x100 0x300")]
    yield Scenario("NvidiaRemediatorStuck", after_jobs, 300)
    yield Scenario("NvidiaRemediatorStuck", after_jobs, 341, [repair | {"phase": "Queued"} | warning])
    for count, minute, fires in ((3, 5, [{"namespace": "gpu"} | critical]), (3, 4, []), (0, 30, [])):
        unfenced = [series("nvidia_remediator_unfenced_nodes", controller, count)]
        yield Scenario("NvidiaRemediatorFenceFull", unfenced, minute, fires)

    def given_up(hand_over):
        return series("nvidia_remediator_node_given_up", repair, "1x400", hand_over=hand_over)

    for state in ("waiting", "done"):
        late = [{"namespace": "gpu", "node": "a", "hand_over": state} | warning]
        yield Scenario("NvidiaRemediatorHandOverStuck", [given_up(state)], 360, late)
        yield Scenario("NvidiaRemediatorHandOverStuck", [given_up(state)], 359)
    yield Scenario("NvidiaRemediatorHandOverStuck", [given_up("off")], 390)
    yield Scenario("NvidiaRemediatorQuarantined", [*quarantined, given_up("waiting")], 5, [repair | critical])
    yield Scenario("NvidiaRemediatorQuarantined", [*quarantined, given_up("done")], 5)
    yield Scenario("NvidiaRemediatorRepairFailed", [*phase("Failed", **lost), given_up("done")], 5)
    yield Scenario("NvidiaRemediatorRefused", [fault, *refused, given_up("done")], 5)

    stopped = [series("nvidia_remediator_fleet_stopped", controller, "0 0 1")]
    yield Scenario("NvidiaRemediatorFleetStopped", stopped, 2, [{"namespace": "gpu"} | critical])
    yield Scenario("NvidiaRemediatorFleetStopped", stopped, 1)
    died = [series("nvidia_remediator_budget_nodes", controller, "1 stale")]
    yield Scenario("NvidiaRemediatorDown", died, 16, [warning])
    yield Scenario("NvidiaRemediatorDown", died, 15)
    for code, fires in (("401", [{"namespace": "gpu", "code": "401"} | warning]), ("503", [])):
        calls = [series("nvidia_remediator_webhook_responses_total", controller, "0 0 1", code=code)]
        yield Scenario("NvidiaRemediatorRejectsNotifications", calls, 2, fires)


def _hardware():
    from tests.monitoring import gpu_scenarios, guard_scenarios, hardware_scenarios  # they build on this module

    return [*gpu_scenarios.scenarios(), *hardware_scenarios.scenarios(), *guard_scenarios.scenarios()]


ALL = [
    *_hardware(),
    *_devices(),
    *_links_and_workloads(),
    *_xids(),
    *_hosts(),
    *_fleet(),
    *_summaries(),
    *_during_a_repair(),
    *_repairs(),
]
