"""What only the driver knows of each GPU's health, from the host's own nvidia-smi."""

import re
from dataclasses import replace
from typing import Literal

from exporter import process
from exporter.gpu.smi import output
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
_VGPU_NAME = re.compile(r".*-\d+[ABCQ]")  # "NVIDIA A10-24Q", "GRID A100D-2-20C"
_LICENCE = re.compile(r"^GPU (\S+)$|^\s+License Status\s*: (Licensed|Unlicensed)\b", re.M)
_ADDRESS = re.compile(r"([0-9a-f]{4,8})(:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7])")


def ask(command: list[str], addresses: list[str]) -> tuple[GpuState, ...]:
    fields = [*_REQUIRED, *_OPTIONAL]
    states = {state.address: state for state in _query(command, fields)}
    if any(state.lost for state in states.values()):  # one lost GPU can take the place of all the others' rows
        for address in addresses:
            if address not in states:
                states |= {state.address: state for state in _query(command, fields, "-i", address)}
    found = [states[address] for address in sorted(states)]
    if _REMAPS[0] not in fields:
        found = _with_remaps(command, found)
    if any(state.is_vgpu for state in found):
        found = _with_licences(command, found)
    return tuple(found)


def parse(text: str) -> list[GpuState]:
    table = output.table(text)
    lost = [GpuState(_address(bus_id), lost=True) for bus_id in table.lost]
    return lost + [_state(row) for row in table.rows]


def _query(command: list[str], fields: list[str], *selection: str) -> list[GpuState]:
    """Takes the fields that the driver refuses out of `fields`."""
    while True:
        outcome = process.run([*command, f"--query-gpu={','.join(fields)}", "--format=csv", *selection], _TIMEOUT)
        if outcome.error:
            raise UnreadableError(outcome.error)
        rejected = output.rejected_field(outcome.stdout + outcome.stderr)
        if rejected not in _OPTIONAL or rejected not in fields:
            break
        fields.remove(rejected)
    states = [state for state in parse(f"{outcome.stdout}\n{outcome.stderr}") if state.address]
    if not states and outcome.code != _NO_DEVICES and "[GPU is lost]" not in outcome.stdout:
        said = output.lines(outcome.stdout + outcome.stderr) or ["nothing"]
        raise UnreadableError(f"nvidia-smi exited with {outcome.code}, and said: {said[0][:200]}")
    return states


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


def _with_remaps(command: list[str], states: list[GpuState]) -> list[GpuState]:
    """Older drivers have a query of their own for remapped rows."""
    outcome = process.run([*command, f"--query-remapped-rows=gpu_uuid,{','.join(_REMAPS)}", "--format=csv"], _TIMEOUT)
    if outcome.error:
        raise UnreadableError(outcome.error)
    rows = {row["gpu_uuid"]: row for row in output.table(outcome.stdout, "gpu_uuid").rows}
    return [_remapped(state, rows.get(state.uuid, {})) for state in states]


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
