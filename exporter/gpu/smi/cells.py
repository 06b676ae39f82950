"""One cell of nvidia-smi's CSV as a number. No number is dug out of text: `Error 999` is no temperature."""

import re
from collections.abc import Mapping

from exporter.gpu.fields import UNITS, split_header


class UnreadableError(ValueError):
    """The field is a measurement, and the cell is neither a value nor a placeholder."""


class UnknownWordError(ValueError):
    """The field is an enumeration, and the cell is a word that newer drivers may have added to it."""


_SWITCHES = {"enabled": 1, "yes": 1, "active": 1, "true": 1, "disabled": 0, "no": 0, "not active": 0, "false": 0}
_UNKNOWN_STATUS = 999

ENUMS: Mapping[str, Mapping[str, int]] = {
    "compute_mode": {"default": 0, "exclusive_thread": 1, "prohibited": 2, "exclusive_process": 3},
    "gpu_recovery_action": {
        "none": 0,
        "reset": 1,
        "gpu reset": 1,
        "reboot": 2,
        "node reboot": 2,
        "drain p2p": 3,
        "drain and reset": 4,
        "recover imex domain": 5,
        "bus reset": 6,
        "system reboot": 7,
    },
    "inforom.checksum_validation": {"valid": 1, "invalid": 0},
    "fabric.state": {"not supported": 0, "not started": 1, "in progress": 2, "completed": 3},
    # NVML's return codes. Any other text is a failure too, and counts as its Unknown Error.
    "fabric.status": {
        "success": 0,
        "uninitialized": 1,
        "invalid argument": 2,
        "insufficient permissions": 4,
        "not found": 6,
        "timeout": 10,
        "in use by another client": 19,
        "insufficient memory": 20,
        "insufficient resources": 23,
        "system is not in ready state": 27,
        "invalid state": 29,
    },
    "fabric.health.summary": {"healthy": 1, "unhealthy": 2, "limited capacity": 3},
    "fabric.health.bandwidth": {"full": 0, "degraded": 1},
    "fabric.health.incorrect_configuration": {
        "none": 0,
        "incorrect system guid": 2,
        "incorrect chassis serial number": 3,
        "no partition": 4,
        "insufficient nvlink resources": 5,
        "incompatible gpu firmware": 6,
        "invalid location": 7,
    },
}

_TEXT = {"name", "serial", "uuid", "hostname"}
_UNITLESS_MEASUREMENTS = ("temperature.", "ecc.errors.", "remapped_rows.", "retired_pages.", "pcie.link.", "pstate")
_PLACEHOLDERS = {"", "n/a", "not supported", "err!", "unknown error", "gpu is lost", "gpu requires reset"}
_DECIMAL = re.compile(r"(-?[0-9]{1,20}(?:\.[0-9]{1,20})?) *(.*)")
_HEX = re.compile(r"0x[0-9a-f]{1,16}")
_PSTATE = re.compile(r"p[0-9]{1,2}")


def value(header: str, cell: str) -> float | None:
    """The cell in base units, or None if it is a placeholder or the field is text."""
    name, unit = split_header(header)
    word = cell.strip().lower()
    if name in _TEXT:
        return None
    if name in ("fabric.state", "fabric.status"):  # driver 535 prints "state  Completed, status Success"
        word = word.removeprefix(name.removeprefix("fabric.")).strip()
    if word in (words := ENUMS.get(name, _SWITCHES)):
        return words[word]
    if name == "fabric.status" and word == "unknown error":
        return _UNKNOWN_STATUS
    if word in _PLACEHOLDERS or (word.startswith("[") and word.endswith("]")):
        return None
    if _HEX.fullmatch(word):
        return int(word, 16)
    if name == "pstate" and _PSTATE.fullmatch(word):
        return int(word[1:])
    if (match := _DECIMAL.fullmatch(word)) and match[2] in ("", unit.lower()):
        amount = float(match[1]) if "." in match[1] else int(match[1])
        return amount * UNITS.get(unit, ("", 1))[1]
    if name == "fabric.status":
        return _UNKNOWN_STATUS
    if name in ENUMS:
        raise UnknownWordError(f"{name} is {cell[:80]!r}")
    if unit or name.startswith(_UNITLESS_MEASUREMENTS):
        raise UnreadableError(f"{name} is {cell[:80]!r}")
    return None
