"""What the kernel itself says about NICs, PCIe, memory, disks and its own crashes. The wording is that of Linux 6.1.

A workload chooses the names of its processes, and the kernel starts some messages with one. Such a name has at most 15
characters. So each pattern here is anchored, and spells out more than 15 characters before it accepts any free text.
"""

import re
from collections import deque
from functools import cache
from typing import NamedTuple

MOST_DEVICES = 128  # for each kind of line, so that one kind cannot crowd another out
MOST_STAMPS = 64


class Lines(NamedTuple):
    """These are the lines of one kind about one device."""

    kind: str
    device: str
    stamps: tuple[int, ...]  # of the newest lines, in microseconds since the boot
    text: str  # of the newest


_PCI = r"(?P<device>[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7])"
_MLX5 = rf"mlx5_core {_PCI}: (?:\w+:\d+:\(pid \d+\): )?"
_BUS = rf"[\w-]{{1,20}} {_PCI}: (?:AER: |DPC: )?"
_DISK = r"(?P<device>[\w-]{1,32})"
_BTRFS = rf"BTRFS \w+ \(device {_DISK}(?::? state \w+)?\): "
_CORRECTED = r"(?:Corrected|Correctable)"
_FATAL = r"Uncorrect(?:ed|able) \(Fatal\)"

_PATTERNS = {
    "nic_started": rf"{_MLX5}firmware version: \d",
    "nic_recovered": rf"{_MLX5}health recovery succee?ded",
    "nic_fatal": (
        rf"{_MLX5}(?:device's health compromised|Fatal error \d+ detected|health recovery (?:failed|flow aborted)"
        r"|PCI slot is unavailable|(?:cmd\[\d+\]: )?[\w ]+\(0x\w+\) (?:Async, )?timeout\. Will cause a leak)"
    ),
    "nic_not_started": (
        rf"{_MLX5}(?:Firmware over \d+ MS in (?:pre-)?initializing state|mlx5_(?:init|load)_one failed"
        r"|probe with driver mlx5_core failed)"
    ),
    "nic_probe_failed": rf"mlx[45]_core: probe of {_PCI} failed with error",
    "nic_hot": rf"{_MLX5}High temperature on sensors",
    "cable_error": rf"{_MLX5}Port module event\[error\]: module \d+, ",
    "cable_unplugged": rf"{_MLX5}Port module event: module \d+, Cable unplugged",
    "cable_plugged": rf"{_MLX5}Port module event: module \d+, Cable plugged",
    "link_down": rf"mlx5_core {_PCI} [^\s:]{{1,15}}: (?:Link down|Port: \d+ Link DOWN)$",
    "pcie_corrected": rf"{_BUS}PCIe Bus Error: severity={_CORRECTED}",
    "pcie_fatal": rf"{_BUS}(?:PCIe Bus Error: severity={_FATAL}|device recovery failed|unmasked uncorrectable error)",
    "pcie_recovered": rf"{_BUS}[Dd]evice recovery successful",
    "memory_error": (
        r"EDAC MC\d+: \d+ UE (?:[\w -]+ )?on \S|Memory failure: 0x[0-9a-f]+: (?:recovery action for|Sending SIGBUS)"
        r"|mce: Uncorrected hardware memory error in user-access"
    ),
    "machine_check": r"\[Hardware Error\]: (?:Uncorrected, software \w+ error|System Fatal error)",
    "nvme_dead": r"nvme (?P<device>nvme\d+): (?:Removing after probe failure|Disabling device after reset failure)",
    "ext4_stopped": rf"EXT4-fs \({_DISK}\): Remounting filesystem read-only",
    "ext4_mounted": rf"EXT4-fs \({_DISK}\): (?:mounted filesystem|unmounting filesystem)",
    "xfs_stopped": (
        rf"XFS \({_DISK}\): (?:Filesystem has been shut down due to log error"
        r"|(?:Corruption of (?:in-memory|on-disk)|(?:Log |Metadata )?I/O Error)\b.{0,200}Shutting down filesystem)"
    ),
    "xfs_mounted": rf"XFS \({_DISK}\): (?:Mounting V\d Filesystem|Unmounting Filesystem)",
    "btrfs_stopped": rf"{_BTRFS}forced readonly",
    "btrfs_mounted": rf"{_BTRFS}(?:first mount of|last unmount of|using free.space.tree|disk space caching is)",
    "lockup": (
        r"(?:(?:NMI )?watchdog: )?(?:BUG: soft lockup - CPU#\d+ stuck|(?:CPU\d+: )?Watchdog detected hard LOCKUP)"
        r"|(?:rcu: )?INFO: rcu_\w+ (?:self-detected stall on CPU|detected stalls on CPUs)"
    ),
    "oops": (
        r"BUG: (?:kernel NULL pointer dereference|unable to handle (?:page fault|kernel))|Unable to handle kernel "
        r"|kernel BUG at [\w/.+-]+:\d+!$|(?:Oops: )?general protection fault[\w ,-]*: [0-9a-f]{4} \[#\d+\]"
        r"|Oops: (?:[A-Za-z ]+: )?[0-9a-f]{4} \[#\d+\] (?:PREEMPT|SMP)|Internal error: Oops\b"
    ),
}
# These report that all is well again, and end the kinds named here for their device.
_ENDS = {
    "nic_started": ("nic_fatal", "nic_not_started", "nic_probe_failed"),
    "nic_recovered": ("nic_fatal",),
    "cable_plugged": ("cable_error",),
    "ext4_mounted": ("ext4_stopped",),
    "xfs_mounted": ("xfs_stopped",),
    "btrfs_mounted": ("btrfs_stopped",),
}
# Most of a log is none of these, and one search rules a line out.
_WORTH_A_LOOK = re.compile(
    r"mlx[45]_core|EDAC|Memory f|mce: |\[Hardware|\{\d|nvme |EXT4-fs \(|XFS \(|BTRFS |(?:NMI )?[Ww]atchdog|rcu: |INFO: "
    r"|BUG: |Unable to h|kernel BUG|general prot|Oops: |Internal err|[\w-]{1,20} [0-9a-f]{4,8}:"
)

_BANK = re.compile(r"mce: \[Hardware Error\]: CPU \d+: Machine Check(?: Exception)?: \w+ Bank \d+: ([0-9a-f]{16})")
_UNCORRECTED_AND_ENABLED = 0b11 << 60  # of a bank's status. Many boards boot with a leftover that is not enabled
# The firmware's report takes several lines. One without a number in front is from the previous boot.
_FIRMWARE_REPORT = re.compile(r"\{\d+\}\[Hardware Error\]: +(?:Error \d+, type: (\w+)|section_type: (.+))")


class HardwareLog:
    """Keeps the newest lines of each kind and device, in bounded memory."""

    def __init__(self) -> None:
        self._kinds: dict[str, dict[str, tuple[deque[int], str]]] = {}
        self._is_uncorrected = False  # the firmware's report that is being printed
        self._summary: tuple[Lines, ...] | None = ()

    def feed(self, text: str, stamp: int) -> None:
        if not _WORTH_A_LOOK.match(text):
            return
        kind, device = self._classify(text)
        for ended in _ENDS.get(kind, ()):
            if self._kinds.get(ended, {}).pop(device, None):
                self._summary = None
        if not kind or (kind in _ENDS and not (kind == "nic_started" and device.endswith(":00.0"))):
            return  # of the good news, only a card's start is kept: it shows that the card was once there
        devices = self._kinds.setdefault(kind, {})
        stamps = devices.pop(device)[0] if device in devices else deque(maxlen=MOST_STAMPS)
        stamps.append(stamp)
        devices[device] = (stamps, text)
        if len(devices) > MOST_DEVICES:
            del devices[next(iter(devices))]
        self._summary = None

    def lines(self) -> tuple[Lines, ...]:
        if self._summary is None:
            self._summary = tuple(
                Lines(kind, device, tuple(stamps), text)
                for kind, devices in self._kinds.items()
                for device, (stamps, text) in devices.items()
            )
        return self._summary

    def _classify(self, text: str) -> tuple[str, str]:
        """Return the line's kind and device, or two empty strings."""
        if bank := _BANK.match(text):
            uncorrected = int(bank[1], 16) & _UNCORRECTED_AND_ENABLED == _UNCORRECTED_AND_ENABLED
            return "machine_check" if uncorrected else "", ""
        if report := _FIRMWARE_REPORT.match(text):
            return self._from_the_firmware(*report.groups()), ""
        for kind, pattern in _compiled():
            if match := pattern.match(text):
                return kind, match.groupdict().get("device") or ""
        return "", ""

    def _from_the_firmware(self, severity: str | None, section: str | None) -> str:
        if section is None:
            self._is_uncorrected = severity in ("recoverable", "fatal")
        elif self._is_uncorrected and section == "memory error":
            return "memory_error"
        elif self._is_uncorrected and section.endswith("processor error"):
            return "machine_check"
        return ""


@cache
def _compiled() -> tuple[tuple[str, re.Pattern[str]], ...]:
    """Compiling these takes a twentieth of a command's time, so it waits for the first line that needs them."""
    return tuple((kind, re.compile(pattern, re.ASCII)) for kind, pattern in _PATTERNS.items())
