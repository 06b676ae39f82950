"""What to do about an event: NVIDIA's advice (xid.csv), refined by the line itself, unless the user knows better."""

import csv
from collections.abc import Mapping
from dataclasses import field
from pathlib import Path

from exporter.config_file import ConfigError, Section, load_yaml
from exporter.frozen import frozen
from exporter.host.kernel import events
from exporter.host.kernel.events import Event

ACTIONS = ("ignore", "restart_app", "contact_support", "reset_gpu", "reboot")  # the mildest first

PolicyError = ConfigError


@frozen
class Policy:
    """The user's own actions, by code."""

    xid: Mapping[int, str] = field(default_factory=dict)
    sxid: Mapping[int, str] = field(default_factory=dict)

    def action(self, event: Event) -> str:
        kind, _, code, text = event
        if code is None:
            return _FAULTS[kind][1]
        if kind == "sxid":
            return self.sxid.get(code) or ("reboot" if events.is_fatal(text) else "ignore")
        if code == events.RECOVERY_ACTION:
            wanted = events.recovery_action(text)
            return "ignore" if wanted == 0 else self.xid.get(code) or _RECOVERY_ACTIONS.get(wanted, _UNKNOWN)
        if code in self.xid:
            return self.xid[code]
        if code == _CONTEXT_SWITCH_TIMEOUT:
            return "restart_app"
        advice = _CATALOGUE[code][1] if code in _CATALOGUE else _UNKNOWN
        if advice == "workflow_nvlink5":
            return _NVLINK5_ACTIONS[events.is_fatal(text)]
        if code == _CONTAINED_MEMORY_ERROR and events.asks_for_reset(text):
            return "reset_gpu"
        return _WORKFLOWS.get(advice, advice)

    def is_suspect(self, kind: str, code: int | None, action: str) -> bool:
        """Return whether an event that no repair follows should still be shown to a person."""
        if kind == "sxid":
            return action != "ignore"
        if kind != "xid" or code is None or code == events.RECOVERY_ACTION:  # the driver is asked for that one
            return False
        if code in self.xid:
            return action == "contact_support"
        return code in _WEARING_OUT or (action == "contact_support" and code in _CATALOGUE and code not in _NO_FAULT)


def describe(kind: str, code: int | None) -> str:
    """A few words of our own, never text from the log."""
    if kind == "xid":
        return _CATALOGUE[code][0] if code in _CATALOGUE else "unknown code"
    return "NVSwitch error" if kind == "sxid" else _FAULTS[kind][0]


def load_policy(path: Path) -> Policy:
    file = Section(str(path), load_yaml(path), ("version", "xid", "sxid"))
    if file.get("version", 1) != 1:
        raise file.error("version", "this release reads version 1")
    return Policy(_overrides(file, "xid"), _overrides(file, "sxid"))


_UNKNOWN = "contact_support"  # a person looks at it; no check fails
_CONTAINED_MEMORY_ERROR = 94
# The catalogue says to reset. But an application can cause it, and NVIDIA's device plugin ignores it. Where the GPU
# does need a reset, the driver says so with an Xid 154.
_CONTEXT_SWITCH_TIMEOUT = 109
_WEARING_OUT = (92, 157, 161)  # nothing to do at once, but memory keeps failing or could not be retired
_NO_FAULT = (162, 174)  # power smoothing is back; a process was killed

# Where the catalogue gives a procedure instead of an action.
_WORKFLOWS = {
    "workflow_xid_45": "ignore",  # the clean-up after another Xid, which has its own action
    "workflow_xid_48": "reset_gpu",
    "workflow_check_uvm": "reset_gpu",  # a reset if unified memory is in use, and CUDA always loads it
    "workflow_restart_vm": "reboot",
    "workflow_nvlink": "contact_support",  # depends on register values that NVIDIA does not document in full
    "workflow_check_mechanicals": "contact_support",
    "workflow_update_software": "contact_support",
    "workflow_unspecified": _UNKNOWN,
}
_NVLINK5_ACTIONS = {True: "reset_gpu", False: "ignore", None: _UNKNOWN}
_RECOVERY_ACTIONS: dict[int | None, str] = {
    1: "reset_gpu",
    2: "reboot",
    3: "restart_app",  # drain peer-to-peer traffic; the driver then says what follows
    4: "reset_gpu",  # after a drain
    6: "reset_gpu",  # of the bus
    7: "reboot",
}
_FAULTS = {
    "rm_init_failed": ("the driver could not initialise the GPU", "reboot"),
    "reset_required": ("the driver says that a GPU needs a reset", "reset_gpu"),
    "api_mismatch": ("a program's NVIDIA libraries and the loaded module differ", "restart_app"),
    "probe_not_called": ("another driver, such as nouveau or vfio-pci, holds a GPU", "ignore"),
    "module_rejected": ("the kernel rejected the signature of some module", "ignore"),
    "module_refused": ("the kernel refused a module, usually one that was built for another kernel", "ignore"),
    "uvm_refused": ("the kernel refused nvidia-uvm, which CUDA needs", "ignore"),
    "peermem_refused": ("the kernel refused nvidia-peermem, usually one built for other RDMA drivers", "ignore"),
    "probe_failed": ("the driver could not take the GPU", "contact_support"),
    "bar_invalid": ("a BAR of the GPU got no PCI address space", "contact_support"),
    "firmware_missing": ("the driver did not find its GSP firmware file", "contact_support"),
    "gpu_unsupported": ("this GPU needs another driver branch, or the other module flavour", "contact_support"),
    "power_cable_missing": ("a power cable of the GPU is not connected", "contact_support"),
    "boot": ("the machine booted", "ignore"),
}
_CATALOGUE: dict[int | None, tuple[str, str]] = {
    int(row["code"]): (row["short_name"], row["action"])
    for row in csv.DictReader(Path(__file__).with_name("xid.csv").read_text().splitlines())
}


def _overrides(file: Section, kind: str) -> dict[int, str]:
    table: dict[object, object] = file.get(kind, {})
    for code, action in table.items():
        if not str(code).isdecimal():
            raise file.error(kind, f"{str(code)[:40]!r} is not a code; expected entries such as `109: ignore`")
        if not isinstance(action, str) or action.lower() not in ACTIONS:
            raise file.error(kind, f"the action for {code} is none of {', '.join(ACTIONS)}")
    overrides = {int(str(code)): str(action).lower() for code, action in table.items()}
    if len(overrides) < len(table):
        raise file.error(kind, "a code appears twice, once with a leading zero; keep one of them")
    return overrides
