"""What only the driver knows of each GPU's health, from the host's own nvidia-smi."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from exporter import process
from exporter.gpu import health
from exporter.gpu.readings import LOST, Gpu
from exporter.gpu.smi import output, reports, rows
from exporter.host.facts import GpuState
from exporter.host.root import UnreadableError

_TIMEOUT = 20
_NO_DEVICES = 6
_REQUIRED = ("uuid", "pci.bus_id")
_REMAPS = ("remapped_rows.pending", "remapped_rows.failure")
_OPTIONAL = (  # an older driver refuses the whole query for one field that it does not know
    "serial",
    "pstate",
    "gpu_recovery_action",
    *_REMAPS,
    "fabric.state",
    "fabric.status",
    "mig.mode.current",
    "name",
    "ecc.errors.uncorrected.volatile.total",
    "retired_pages.pending",
)
_REASONS = (
    "gpu_idle",
    "sw_power_cap",
    "sw_thermal_slowdown",
    "hw_slowdown",
    "hw_thermal_slowdown",
    "hw_power_brake_slowdown",
)
_FOR_SIGNS = (  # what exporter/gpu/health.py reads besides
    *(
        "vbios_version",
        "pci.sub_device_id",
        "ecc.mode.current",
        "c2c.mode",
        health.SRAM_THRESHOLD,
        health.INFOROM_VALID,
    ),
    *("retired_pages.single_bit_ecc.count", "retired_pages.double_bit.count"),
    *("fabric.health.summary", "fabric.health.route_unhealthy", "fabric.health.incorrect_configuration"),
    *("temperature.gpu", "temperature.gpu.tlimit", "temperature.memory", "utilization.gpu", "clocks.current.sm"),
    *("power.draw", "power.limit", "enforced.power.limit", "pcie.link.width.current", "pcie.link.width.max"),
    *(f"clocks_event_reasons.{reason}" for reason in _REASONS),
)
_VGPU_NAME = re.compile(r".*-\d+[ABCQ]")  # "NVIDIA A10-24Q", "GRID A100D-2-20C"
_LICENCE = re.compile(r"^GPU (\S+)$|^\s+License Status\s*: (Licensed|Unlicensed)\b", re.M)
_ADDRESS = re.compile(r"([0-9a-f]{4,8})(:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7])")


_Row = dict[str, str]


def ask(command: list[str], addresses: list[str]) -> tuple[GpuState, ...]:
    fields = [*_REQUIRED, *_OPTIONAL, *_FOR_SIGNS]
    answers = _query(command, fields)
    if any(state.lost for state, _ in answers.values()):  # one lost GPU can take the place of all the others' rows
        for address in addresses:
            if address not in answers:
                answers |= _query(command, fields, "-i", address)
    table = [answers[address] for address in sorted(answers)]
    if _REMAPS[0] not in fields:
        table = _with_remaps(command, table)
    found = _with_findings(command, table, has_inforom_field=health.INFOROM_VALID in fields)
    if any(state.is_vgpu for state in found):
        found = _with_licences(command, found)
    return tuple(found)


def parse(text: str) -> list[GpuState]:
    return [state for state, _ in _parse(text)]


def _parse(text: str) -> list[tuple[GpuState, _Row]]:
    table = output.table(text)
    lost: list[tuple[GpuState, _Row]] = [(GpuState(_address(bus_id), lost=True), {}) for bus_id in table.lost]
    return lost + [(_state(row), row) for row in table.rows]


def _query(command: list[str], fields: list[str], *selection: str) -> dict[str, tuple[GpuState, _Row]]:
    """Return each GPU's state and row by its address. Takes the fields that the driver refuses out of `fields`."""
    has_read_help = False
    while True:
        outcome = process.run([*command, f"--query-gpu={','.join(fields)}", "--format=csv", *selection], _TIMEOUT)
        if outcome.error:
            raise UnreadableError(outcome.error)
        rejected = output.rejected_field(outcome.stdout + outcome.stderr)
        if rejected in _REQUIRED or rejected not in fields:
            break
        if not has_read_help:
            has_read_help = True
            fields[:] = _offered(command, fields)
        if rejected in fields:
            fields.remove(rejected)
            if _older_name(rejected) != rejected:
                fields.append(_older_name(rejected))
    answers = {state.address: (state, row) for state, row in _parse(f"{outcome.stdout}\n{outcome.stderr}")}
    answers.pop("", None)
    if not answers and outcome.code != _NO_DEVICES and "[GPU is lost]" not in outcome.stdout:
        said = output.lines(outcome.stdout + outcome.stderr) or ["nothing"]
        raise UnreadableError(f"nvidia-smi exited with {outcome.code}, and said: {said[0][:200]}")
    return answers


def _offered(command: list[str], fields: list[str]) -> list[str]:
    """Return the fields that the driver's help lists. That saves a run for each one that it would refuse."""
    listed = output.field_names(process.run([*command, "--help-query-gpu"], _TIMEOUT).stdout)
    if not listed:
        return fields
    spelled = (name if name in listed else _older_name(name) for name in fields)
    return [name for name in spelled if name in listed or name in _REQUIRED]


def _older_name(field: str) -> str:
    return field.replace("clocks_event_reasons", "clocks_throttle_reasons")


def _with_findings(
    command: list[str], table: Sequence[tuple[GpuState, _Row]], *, has_inforom_field: bool
) -> list[GpuState]:
    """Judge the GPUs as the exporter judges its readings. A report that fails costs only its own values."""
    gpus = [rows.gpu(row, "")[0] if row else Gpu("", "", LOST) for _, row in table]
    if gpus and not any(
        gpu.problem for gpu in gpus
    ):  # these reports are about all the GPUs, and a sick one can hang them
        wanted = [(reports.MEMORY_ERRORS, reports.with_report)]
        if len(gpus) > 1:
            wanted.append((reports.LINK_STATUS, reports.with_link_status))
        if not has_inforom_field:
            wanted.append((reports.SUMMARY, reports.with_warnings))
        for arguments, add in wanted:
            outcome = process.run([*command, *arguments], _TIMEOUT)
            if outcome.error:
                break
            gpus = add(gpus, f"{outcome.stdout}\n{outcome.stderr}")
    return [
        replace(state, findings=tuple(findings))
        for (state, _), findings in zip(table, health.examine(gpus), strict=True)
    ]


def _state(row: dict[str, str]) -> GpuState:
    def cell(name: str) -> str:
        value = row.get(name, "")
        return "" if value.startswith("[") or value.lower() in ("n/a", "not supported") else value

    action = cell("gpu_recovery_action").lower()
    recovery: Literal["", "reset", "reboot"] = ""
    if "reboot" in action:
        recovery = "reboot"
    elif "reset" in action or "[GPU requires reset]" in row.values():
        recovery = "reset"
    errors = cell("ecc.errors.uncorrected.volatile.total")
    state = GpuState(
        address=_address(cell("pci.bus_id")),
        uuid=cell("uuid"),
        serial=cell("serial"),
        lost="[GPU is lost]" in row.values(),
        recovery=recovery,
        fabric_state=cell("fabric.state"),
        fabric_status=cell("fabric.status"),
        bus_reset=recovery == "reset" and "bus" in action,
        after_drain=recovery == "reset" and "drain" in action,
        mig_enabled=cell("mig.mode.current") == "Enabled",
        uncorrected_errors=int(errors) if re.fullmatch(r"[0-9]{1,20}", errors) else 0,
        retirement_pending=cell("retired_pages.pending").lower() in ("yes", "1"),
        is_vgpu=_VGPU_NAME.fullmatch(cell("name")) is not None,
    )
    return _remapped(state, row)


def _with_remaps(command: list[str], table: list[tuple[GpuState, _Row]]) -> list[tuple[GpuState, _Row]]:
    """Older drivers have a query of their own for remapped rows."""
    outcome = process.run([*command, f"--query-remapped-rows=gpu_uuid,{','.join(_REMAPS)}", "--format=csv"], _TIMEOUT)
    if outcome.error:
        raise UnreadableError(outcome.error)
    remaps = {row.pop("gpu_uuid"): row for row in output.table(outcome.stdout, "gpu_uuid").rows}
    merged = [(state, row | remaps.get(state.uuid, {})) for state, row in table]
    return [(_remapped(state, row), row) for state, row in merged]


def _with_licences(command: list[str], states: list[GpuState]) -> list[GpuState]:
    """Only the full report has a vGPU's licence. Without an answer, the other states still stand."""
    licensed: dict[str, bool] = {}
    address = ""
    for bus_id, status in _LICENCE.findall(process.run([*command, "-q"], _TIMEOUT).stdout):
        if bus_id:
            address = _address(bus_id)
        else:
            licensed[address] = status == "Licensed"
    return [replace(state, licensed=licensed.get(state.address)) if state.is_vgpu else state for state in states]


def _remapped(state: GpuState, row: dict[str, str]) -> GpuState:
    pending, failed = (row.get(name, "").lower() in ("yes", "1") for name in _REMAPS)
    return replace(state, remap_pending=pending, remap_failed=failed)


def _address(bus_id: str) -> str:
    """As sysfs spells it."""
    match = _ADDRESS.fullmatch(bus_id.lower())
    return f"{int(match[1], 16):04x}{match[2]}" if match else ""
