"""What is wrong and which Xids came: the two tables that open a dashboard, whatever its scope.

They ask the metrics, not the alerts, so they work without the rules, and show a fault before its alert fires.
The links are the exception: telling their faults from normal takes a history that is too costly for each refresh.
An empty table could mean "healthy" or "not scraped", so a healthy scope gets a row that says so.
"""

from dataclasses import dataclass

from grafana_foundation_sdk.builders import table as tables

from dashboards import layout
from dashboards.panels import BAD, GOOD, PLAIN, WARNING, Column, table
from exporter.checks.catalogue import CHECKS

NODE = f'{layout.CLUSTER}, node=~"$node"'
TO_NODE = layout.link("Open this node", layout.NODE, node="Node")
TO_GPU = layout.link("Open this GPU", layout.GPU, node="Node", gpu="UUID")
UP = {1: ("working", GOOD), 0: ("LOST", BAD)}

CRITICAL, MINOR = 2, 1


@dataclass(frozen=True)
class _Problem:
    name: str
    severity: int
    advice: str
    query: str = ""  # with {} for the scope. A check's comes from its name


def throttled(reason: str, scope: str) -> str:
    """Older drivers say "throttle" where newer ones say "event"."""
    return f'{{__name__=~"nvidia_smi_clocks_(event|throttle)_reasons_{reason}", {scope}}}'


_OF_GPUS = (
    _Problem("gpu_lost", CRITICAL, "The GPU does not answer. Drain and reboot the node.", "nvidia_smi_gpu_up{} == 0"),
    _Problem(
        "recovery_requested",
        CRITICAL,
        "The driver asks for a reset or a reboot. The GPU's dashboard says which.",
        "nvidia_smi_gpu_recovery_action{} > 0",
    ),
    _Problem(
        "uncorrectable_ecc",
        CRITICAL,
        "Results may be wrong. Drain the node and reset the GPU.",
        "nvidia_smi_ecc_errors_uncorrected_volatile_total{} > 0",
    ),
    _Problem("row_remap_failed", CRITICAL, "Replace the GPU.", "nvidia_smi_remapped_rows_failure{} == 1"),
    _Problem(
        "fabric_unhealthy",
        CRITICAL,
        "NVLink is not usable. Read Fabric Manager's log.",
        "nvidia_smi_fabric_state{} > 0 < 3 or nvidia_smi_fabric_status{} != 0"
        " or nvidia_smi_fabric_health_summary{} == 2 or nvidia_smi_fabric_health_route_unhealthy{} == 1"
        " or nvidia_smi_fabric_health_incorrect_configuration{} > 0",
    ),
    _Problem(
        "memory_repair_pending",
        MINOR,
        "Let the jobs finish, then reset the GPU.",
        "nvidia_smi_remapped_rows_pending{} == 1 or nvidia_smi_retired_pages_pending{} == 1",
    ),
    _Problem("thermal_slowdown", MINOR, "Check the cooling.", throttled("hw_thermal_slowdown", "{}") + " == 1"),
    _Problem("power_brake", MINOR, "Check the power supplies.", throttled("hw_power_brake_slowdown", "{}") + " == 1"),
    _Problem(
        "nvlink_down",
        MINOR,
        "Drain the node and reset the GPU.",
        'ALERTS{alertname="NvidiaGpuNvlinkDown", alertstate="firing", {}}',
    ),
    _Problem(
        "pcie_link_narrow",
        MINOR,
        "Reseat the GPU and its riser.",
        'ALERTS{alertname="NvidiaGpuPcieLinkNarrow", alertstate="firing", {}}',
    ),
    _Problem(
        "link_errors",
        MINOR,
        "An NVLink or the PCIe link keeps making errors. Reseat the GPU.",
        'ALERTS{alertname=~"NvidiaGpuNvlinkErrors|NvidiaGpuPcieReplays", alertstate="firing", {}}',
    ),
)
# The signs of exporter/gpu/health.py that no query above finds. One query serves them all, by nvidia_smi_gpu_fault.
_OF_SIGNS = (
    _Problem("sram_threshold", CRITICAL, "Too many SRAM errors. Replace the GPU."),
    _Problem("memory_unrepairable", CRITICAL, "Replace the GPU."),
    _Problem("inforom_corrupt", MINOR, "Power-cycle the node. If it stays, replace the GPU."),
    _Problem("nvlink_missing", MINOR, "Drain the node and reset its GPUs."),
    _Problem("hardware_slowdown", MINOR, "Check the power supplies and cables."),
    _Problem("thermal_margin", MINOR, "At its highest operating temperature. Check the cooling."),
    _Problem("slower", MINOR, "Much slower than its siblings. The GPU's dashboard shows why."),
    _Problem("hotter", MINOR, "Much hotter than its siblings. Check its heat sink."),
    _Problem("vbios_differs", MINOR, "Ask the vendor for its siblings' firmware."),
    _Problem("ecc_mode_differs", MINOR, "Align it with `nvidia-smi -e`, unless it is meant."),
    _Problem("power_limit_differs", MINOR, "Align it with `nvidia-smi -pl`, unless it is meant."),
)
_OF_NODES = (
    _Problem(
        "no_gpu_metrics",
        MINOR,
        "No GPU of this node is being read. See whether the gpu pod runs there, with the NVIDIA runtime.",
        "(nvidia_host_gpus{} > 0 or on (node) nvidia_smi_last_collect_success{} == 0 unless on (node)"
        " nvidia_host_gpus{} == 0) unless on (node) nvidia_smi_gpu_info{}",
    ),
    _Problem(
        "host_exporter_down",
        MINOR,
        "The node's checks are not being run. See whether it is up.",
        "up{} == 0 and on (job, instance) present_over_time(nvidia_host_kernel_log_readable{}[1d])",
    ),
    _Problem(
        "kernel_log_unreadable",
        MINOR,
        "Xids go unseen. Give the host exporter CAP_SYSLOG.",
        "nvidia_host_kernel_log_readable{} == 0 unless on (node) nvidia_host_gpus{} == 0",
    ),
    _Problem(
        "checks_unknown",
        MINOR,
        "Some checks have no verdict. `nvidia-gpu-exporter doctor` says why.",
        "nvidia_host_check_unknown{} == 1",
    ),
)
_OF_CHECKS = tuple(
    _Problem(check.name, CRITICAL if check.severity == "critical" else MINOR, f"{check.meaning} Repair: {check.repair}")
    for check in CHECKS
)
_ACTIONS = {
    "ignore": ("nothing", PLAIN),
    "restart_app": ("restart the application", PLAIN),
    "contact_support": ("ask the vendor", WARNING),
    "reset_gpu": ("reset the GPU", BAD),
    "reboot": ("reboot", BAD),
}


def labelled(query: str, label: str, value: str, source: str = "") -> str:
    """With `source`, `$1` in `value` is that label's value."""
    return f'label_replace({query}, "{label}", "{value}", "{source}", "(.*)")'


def _found(problems: tuple[_Problem, ...], scope: str) -> list[str]:
    def one(problem: _Problem) -> str:
        query = problem.query.replace(", {}", f", {scope}").replace("{}", f"{{{scope}}}")
        return labelled(f"{problem.severity} * group by (node, uuid) ({query})", "problem", problem.name)

    return [one(problem) for problem in problems]


def _signs(scope: str) -> list[str]:
    def of(severity: int) -> str:
        names = "|".join(problem.name for problem in _OF_SIGNS if problem.severity == severity)
        found = labelled(f'nvidia_smi_gpu_fault{{{scope}, fault=~"{names}"}}', "problem", "$1", "fault")
        return f"{severity} * group by (node, uuid, problem) ({found})"

    return [of(CRITICAL), of(MINOR)]


def _failed_checks(severity: int) -> str:
    names = "|".join(problem.name for problem in _OF_CHECKS if problem.severity == severity)
    failed = labelled(f'nvidia_host_check_failed{{{NODE}, check=~"{names}"}} == 1', "problem", "$1", "check")
    return f"{severity} * group by (node, problem) ({failed})"


NODES = (
    f"group by (node) (nvidia_host_gpus{{{NODE}}} > 0"
    f" or nvidia_smi_last_collect_success{{{NODE}}} unless on (node) nvidia_host_gpus{{{NODE}}} == 0)"
)
PROBLEMS = "\nor ".join(
    [_failed_checks(CRITICAL), _failed_checks(MINOR), *_found(_OF_GPUS + _OF_NODES, NODE), *_signs(NODE)]
)
"""One series for each `node`, `problem` and perhaps `uuid`. Its value is the severity."""
WORST = f"(max by (node) (\n{PROBLEMS}\n) or 0 * {NODES})"
SEVERITIES = {CRITICAL: ("broken", BAD), MINOR: ("degraded", WARNING), 0: ("healthy", GOOD)}


def or_else(query: str, watched: str, label: str, text: str) -> str:
    """`query`; or, if it is empty although `watched` is not, one series with the value 0 and `text` as its `label`."""
    return f"(\n{query}\n) or on () {labelled(f'0 * group({watched})', label, text)}"


def problem_table(gpu: str = "") -> tables.Panel:
    """For the chosen nodes or, given a selector, for one GPU."""
    known = _OF_GPUS + _OF_SIGNS if gpu else _OF_CHECKS + _OF_GPUS + _OF_SIGNS + _OF_NODES
    if gpu:
        rows = or_else(
            "\nor ".join([*_found(_OF_GPUS, gpu), *_signs(gpu)]), f"nvidia_smi_gpu_up{{{gpu}}}", "problem", "none"
        )
    else:
        rows = or_else(PROBLEMS, NODES, "problem", "none")
    rows = labelled(rows, "advice", "$1", "problem")
    advice = {problem.name: (problem.advice, PLAIN) for problem in known} | {"none": ("Nothing is wrong.", GOOD)}
    return table(
        "What is wrong",
        "Every failing check and device fault as of now, the worst first. On the node, `nvidia-gpu-exporter doctor` "
        "gives the evidence and the command. docs/runbook.md has a section for each check.",
        rows,
        [
            Column("State", query=rows, words=SEVERITIES, width=110),
            Column("Node", "node", link=TO_NODE, width=200),
            Column("Problem", "problem", width=230),
            Column("What to do", "advice", words=advice),
            Column("UUID", "uuid", link=TO_GPU, width=150),
        ],
        sort="State",
        descending=True,
    )


def xid_table(scope: str) -> tables.Panel:
    def newest(metric: str, labels: str) -> str:
        return f"max by ({labels}) (max_over_time({metric}{{{scope}}}[$__range]))"

    logged = newest("nvidia_host_xid_last_timestamp_seconds", "node, uuid, pci_bus_id, xid")
    reported = newest("nvidia_smi_xid_last_timestamp_seconds", "node, uuid, xid")
    meanings = (
        "topk by (node, xid) (1, group by (node, xid, description, action) "
        f"(present_over_time(nvidia_host_xid_info{{{NODE}}}[$__range])))"
    )
    seen = (
        f"({logged} * on (node, xid) group_left (description, action) {meanings})\nor on (node, uuid, xid) {reported}"
    )
    rows = or_else(
        f"1000 * (({seen}) > time() - $__range_s)",
        f"nvidia_host_kernel_log_readable{{{NODE}}} == 1 or nvidia_smi_nvml_return_code{{{NODE}}}",
        "description",
        "No Xid in this time range",
    )
    return table(
        "Recent Xids",
        "The latest of each Xid on each GPU within the time range, the newest first. It stays listed after a reboot.",
        rows,
        [
            Column("Last seen", query=rows, unit="dateTimeFromNow", words={0: ("-", PLAIN)}, width=140),
            Column("Node", "node", link=TO_NODE),
            Column("Xid", "xid", width=70),
            Column("Meaning", "description"),
            Column("Action", "action", words=_ACTIONS),
            Column("Address", "pci_bus_id"),
            Column("UUID", "uuid", link=TO_GPU, width=150),
        ],
        sort="Last seen",
        descending=True,
    )
