"""What the NVIDIA driver's kernel messages mean, in every spelling that it has used.

`Parser` runs on every line of a storm, so it finds only the kind, the address and the code. `details` digs out the rest
for those who want it.

A workload chooses the names of its processes and files, and the kernel quotes them. A process name has at most 15
characters and can start a message, so every pattern here is anchored and needs more than 15 characters to match.
"""

import re
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

REMAP_PENDING = 63
OFF_THE_BUS = 79
RECOVERY_ACTION = 154

# Reasons for a GPU not to start that outlast a reboot.
LASTING_CAUSES = ("bar_invalid", "firmware_missing", "gpu_unsupported", "power_cable_missing")
# Attempts to load the driver that failed. A load that succeeds later outdates them.
FAILED_LOADS = ("module_refused", "module_rejected")
# Attempts to start a GPU that failed. They follow a load, so a later load outdates them too.
FAILED_STARTS = ("rm_init_failed", "firmware_missing", "power_cable_missing")
# Attempts to load a module, or to have it take a GPU. They are worth repeating once the module has changed.
FAILED_ATTEMPTS = (*FAILED_LOADS, "probe_failed", "gpu_unsupported", "uvm_refused", "peermem_refused")
# The kinds that explain a fault. Whether they are one themselves, only the node's state can tell.
HINTS = tuple(dict.fromkeys((*LASTING_CAUSES, *FAILED_ATTEMPTS, "api_mismatch", "probe_not_called")))
# Every kind apart from Xids that the checks read.
OTHER_FAULTS = ("rm_init_failed", *HINTS)

Detail = str | int | bool | None


class Event(NamedTuple):
    kind: str
    pci: str  # "0000:3b:00". A switch's address has its function; empty if the message names no device
    code: int | None
    text: str


class Parser:
    """Turns messages into events. It has a memory, because some span several lines and some tell of one fault twice."""

    def __init__(self) -> None:
        self.uuids: dict[str, str] = {}
        self.loaded_at = -1  # the position at which the driver last loaded
        self._unfinished = ""
        self._unexplained: deque[tuple[int, str]] = deque(maxlen=_LEAD_UP_LINES)  # positions and messages
        self._losses: dict[str, tuple[int, bool]] = {}  # address -> its position, and whether the Xid line was seen

    def feed(self, text: str, position: int) -> Event | None:
        if xid := _XID.match(text):
            self._unfinished = ""
            pci, code = xid[1].lower(), int(xid[2])
            if code == OFF_THE_BUS and self._is_known_loss(pci, position, has_xid=True):
                return None
            return Event("xid", pci, code, text)
        if not text.startswith(_OPENINGS) or _BY_A_PROCESS.match(text):
            return None
        if sxid := _SXID.match(text):
            return Event("sxid", sxid[1].lower(), int(sxid[2]), text)
        if named := _GPU_AT.match(text):
            if len(self.uuids) < _MOST_GPUS or named[1].lower() in self.uuids:
                self.uuids[named[1].lower()] = named[2]
            return None
        if text.startswith(_LOADED):
            self.loaded_at = position
            return None
        event = _fault(text) or self._continue(text)
        if event is None:
            if (text.startswith("NVRM: ") and not _SAYS_NOTHING.search(text)) or _NO_POWER.match(text):
                self._unexplained.append((position, text))
        elif event.code == OFF_THE_BUS and self._is_known_loss(event.pci, position, has_xid=False):
            return None
        return event

    def quote(self, event: Event, position: int) -> str:
        """Return the latest event's message on one line, after the driver's messages that led up to it.

        A failed probe or initialisation gives only a number. The reason stands in the lines just before it.
        """
        lines = [event.text]
        if event.kind in ("probe_failed", "rm_init_failed"):
            lines[:0] = [text for at, text in self._unexplained if abs(position - at) < _LEAD_UP_MICROSECONDS]
        self._unexplained.clear()
        while len(lines) > 1 and sum(map(len, lines)) > _LONGEST_QUOTE:
            del lines[0]
        return " / ".join(" ".join(_LINE_BREAK.sub(" ", line).split()) for line in lines)

    def _continue(self, text: str) -> Event | None:
        """Joins the lines of a paragraph until they say something."""
        if not text.startswith("NVRM: "):
            return None
        if _PARAGRAPH.match(text):
            self._unfinished = ""
        elif not self._unfinished or len(self._unfinished) > _LONGEST_PARAGRAPH:
            return None
        self._unfinished = " ".join(_LINE_BREAK.sub(" ", f"{self._unfinished}\n{text}").split())
        event = _fault(f"NVRM: {self._unfinished}")
        if event:
            self._unfinished = ""
        return event

    def _is_known_loss(self, pci: str, position: int, has_xid: bool) -> bool:
        """A GPU that falls off the bus logs Xid 79, a plain sentence, or both in either order. That is one loss."""
        last = self._losses.get(pci)
        repeated = last is not None and abs(position - last[0]) < _SAME_LOSS_MICROSECONDS
        had_xid = repeated and last is not None and last[1]
        if last or len(self._losses) < _MOST_GPUS:
            self._losses[pci] = (position, has_xid or had_xid)
        return repeated and not (has_xid and had_xid)


def details(event: Event) -> dict[str, Detail]:
    """What else the message says. A key is absent when the message is silent about it."""
    found: dict[str, Detail] = {}
    for pattern in _DETAILS.get(event.kind, ()):
        if match := pattern.search(event.text):
            found |= {key: _READERS[key](value) for key, value in match.groupdict().items() if value is not None}
    if event.kind == "xid":
        found.setdefault("pid", None)
        if "unit" in found and "error_status" not in found:
            found["truncated"] = True
        if not _XID.match(event.text):
            found["implied"] = True
    return found


def is_boot(text: str) -> bool:
    """Whether this is the first message of a boot."""
    return _BOOT.match(text) is not None


def quotes_a_file_name(text: str) -> bool:
    """Return whether the kernel goes on to print a name that a workload chose, which may hold line breaks."""
    return _BEFORE_A_FILE_NAME.search(text) is not None and not _XID.match(text)


def recovery_action(text: str) -> int | None:
    """The value that an Xid 154 changed to."""
    match = _RECOVERY.search(text)
    return int(match["recovery_action"], 16) if match else None


def is_fatal(text: str) -> bool | None:
    """The severity that an SXid or an NVLink5 Xid gives itself."""
    match = _NVLINK5_SEVERITY.search(text) or _SXID.match(text)
    return match["fatal"] == "Fatal" if match else None


def asks_for_reset(text: str) -> bool:
    """Whether a memory error says that it needs a reset, now or after a drain."""
    match = _RESET_FLAGS.search(text)
    return match is not None and "Yes" in match.groups()


_MOST_GPUS = 256
_LONGEST_PARAGRAPH = 400
_SAME_LOSS_MICROSECONDS = 5_000_000
_LEAD_UP_LINES = 4
_LEAD_UP_MICROSECONDS = 2_000_000
_LONGEST_QUOTE = 280

_PCI = r"([0-9a-fA-F]{4,8}:[0-9a-fA-F]{2}:[0-9a-fA-F]{2})"
_VERSION = r"\d+(?:\.\d+)+"

_ABOUT_A_MODULE = ("failed to validate module [", "traps: Missing ENDBR: ")
_OPENINGS = ("NVRM: ", "nvidia", "Loading of ", "Lockdown: ", "Linux version ", "module: ", *_ABOUT_A_MODULE)
_LOADED = "NVRM: loading NVIDIA "
_PARAGRAPH = re.compile(r"NVRM: (?:The NVIDIA (?!probe )|API mismatch)")
_SAYS_NOTHING = re.compile(r"nvAssert|nvCheck|rm_init_adapter failed|The NVIDIA probe routine|None of the NVIDIA")
_NO_POWER = re.compile(rf"nvidia {_PCI}\.0: (?:Unable to|can't|Refused to) change power state")
# How the kernel goes on after a process name with which it starts a message.
_BY_A_PROCESS = re.compile(r"(?:\\x\w\w|.){1,15}(?:\[\d+\]:? | \(\d+\):? | invoked oom-killer|: page allocation)")
_BEFORE_A_FILE_NAME = re.compile(r"\]: (?:segfault at|unhandled exception)|^(?:traps: |process '|overlayfs: )")
_LINE_BREAK = re.compile(r"(?:\n|\\x0a|#012)\s*(?:NVRM: )?")  # as dmesg, /dev/kmsg and rsyslog spell it

_BOOT = re.compile(r"Linux version \d+\.\d")
_XID = re.compile(rf"NVRM: Xid \((?:PCI:)?{_PCI}[^)]{{0,40}}\): (\d{{1,9}}),", re.ASCII)
_GPU_AT = re.compile(rf"NVRM: GPU at (?:PCI:)?{_PCI}(?:\.\d)?: (GPU-[0-9a-fA-F-]{{36}})", re.ASCII)
# One incident goes on with "Severity" and "Data" lines under the same code. Only its first line has a severity word.
_SXID = re.compile(
    r"nvidia-nvswitch\d+: SXid \(PCI:([0-9a-fA-F:]{10,14}\.\d)\): (\d{1,9}), (?P<fatal>Fatal|Non-fatal)\b", re.ASCII
)

_MISFIT = (
    r"(?:Unknown symbol|disagrees about version|version magic|no symbol version for|Unknown rela relocation"
    r"|exports duplicate symbol|`\S+' invalid for parameter)"
)
_GPU_HERE = rf"NVRM: The NVIDIA v?GPU {_PCI}\.\d \(PCI ID: [0-9a-f:]+\) installed in this (?:vGPU host )?system"
_FAULTS = (
    ("xid", re.compile(rf"NVRM: GPU (?:at )?{_PCI}\.\d(?:: GPU)? has fallen off the bus")),
    ("xid", re.compile(rf"NVRM: The NVIDIA GPU {_PCI}\.\d [^\\#\n]{{0,80}}has fallen off the bus")),
    ("rm_init_failed", re.compile(rf"NVRM: (?:GPU {_PCI}\.\d: )?RmInitAdapter failed!")),
    ("api_mismatch", re.compile(rf"NVRM: API mismatch: [^\\#\n]*this kernel module has the version {_VERSION}")),
    ("probe_not_called", re.compile(r"NVRM: The NVIDIA probe routine was not called for \d")),
    ("reset_required", re.compile(r"NVRM: .*\[NV_ERR_RESET_REQUIRED\]")),
    ("module_rejected", re.compile(r"Loading of (?:unsigned module|module with [a-z ]+) is rejected")),
    ("module_rejected", re.compile(r"Lockdown: (?:modprobe|insmod|systemd-[a-z]+): unsigned module loading is")),
    ("module_refused", re.compile(rf"nvidia: {_MISFIT}")),
    ("module_refused", re.compile(r"module: x86/modules: (?:Skipping i|I)nvalid relocation target")),
    ("module_refused", re.compile(r"module: nvidia: (?:Unknown rela relocation|overflow in relocation)")),
    ("module_refused", re.compile(r"NVRM: (?:rm_init_rm\(\) failed|failed to initialize module|register_chrdev)")),
    ("module_refused", re.compile(r"failed to validate module \[nvidia\] BTF: ")),
    ("module_refused", re.compile(r"traps: Missing ENDBR: \S+ \[nvidia\]")),
    ("uvm_refused", re.compile(rf"nvidia[_-]uvm: {_MISFIT}")),
    ("peermem_refused", re.compile(rf"nvidia[_-]peermem: {_MISFIT}")),
    ("probe_failed", re.compile(rf"nvidia: probe of {_PCI}\.0 failed with error")),
    ("probe_failed", re.compile(rf"nvidia {_PCI}\.0: probe with driver nvidia failed with error")),
    (
        "bar_invalid",
        re.compile(rf"NVRM: (?:This PCI I/O region [^:]+:.{{1,30}})?BAR\d is \d+M @ 0x\w+ \(PCI:{_PCI}", re.DOTALL),
    ),
    (
        "firmware_missing",  # gsp_log_*.bin is a debugging aid that no package has
        re.compile(rf"nvidia {_PCI}\.\d: (?:Direct firmware load for|firmware: failed to load) nvidia/\S+/gsp(?!_log)"),
    ),
    ("gpu_unsupported", re.compile(rf"{_GPU_HERE} (?:is not supported by .*(?:release|\.ko)|requires use of)")),
    ("gpu_unsupported", re.compile(r"NVRM: The NVIDIA .{1,60} GPU installed in this system is supported through")),
    ("power_cable_missing", re.compile(rf"NVRM: GPU {_PCI}\.\d: GPU does not have the necessary power cables")),
    ("boot", _BOOT),
)

# A process name has at most 15 characters. Each pattern that decides an action is longer, so a name cannot fake it.
_RECOVERY = re.compile(r"recovery action changed from 0x\w+ \([^)]*\) to 0x(?P<recovery_action>[0-9a-fA-F]{1,8})\b")
_NVLINK5_SEVERITY = re.compile(r" (?P<fatal>Fatal|Nonfatal) +XC\d +i\d +Link ")
_RESET_FLAGS = re.compile(r" RST: (?P<reset>Yes|No), D-RST: (?P<drain_reset>Yes|No)")

_DETAILS = {
    "xid": (
        re.compile(r"^[^)]* GPU-I:(?P<gi>\d{1,4})(?: GPU-CI:(?P<ci>\d{1,4}))?\)"),
        re.compile(r"^[^)]*\): \d+, pid=(?P<pid>\d{1,10})\b(?:, name=(?P<name>.{0,63}?), )?"),
        re.compile(
            r", (?P<unit>[\w/]+) +(?P<fatal>Fatal|Nonfatal) +XC\d +i\d +Link +(?P<link>-?\d{1,4})"
            r"(?: \(0x(?P<subcode>[0-9a-f]{8}) 0x(?P<error_status>[0-9a-f]{8}))?"
        ),
        re.compile(r"caused by previous Xid (?P<caused_by>\d{1,9})"),
        _RESET_FLAGS,
        _RECOVERY,
    ),
    "sxid": (re.compile(r"\d, (?P<fatal>Fatal|Non-fatal)(?:, Link (?P<link>\d{1,4}))?"),),
    "rm_init_failed": (re.compile(r"failed! \((?P<status>[0-9a-fx:]+)\)"),),
    "api_mismatch": (
        re.compile(rf"version (?P<client>{_VERSION}), but this kernel module has the version (?P<kernel>{_VERSION})"),
    ),
    "probe_not_called": (re.compile(r"called for (?P<devices>\d{1,4})"),),
}
_READERS: dict[str, Callable[[str], Detail]] = {
    **dict.fromkeys(("gi", "ci", "pid", "link", "caused_by", "devices"), int),
    **dict.fromkeys(("name", "unit", "status", "client", "kernel"), str),
    **dict.fromkeys(("fatal", "reset", "drain_reset"), lambda word: word in ("Fatal", "Yes")),
    **dict.fromkeys(("recovery_action", "error_status"), lambda digits: int(digits, 16)),
    "subcode": lambda digits: int(digits, 16) >> 20 & 0x3F,
}


def _fault(text: str) -> Event | None:
    for kind, pattern in _FAULTS:
        if match := pattern.match(text):
            pci = (match[1] or "").lower() if pattern.groups else ""
            return Event(kind, pci, OFF_THE_BUS if kind == "xid" else None, text)
    return None
