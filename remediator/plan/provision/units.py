"""The systemd units that the remediator leaves on a host."""

import json
from collections.abc import Sequence

FIRST_BOOT = "nvidia-gpu-first-boot.service"
FIRST_BOOT_PATH = f"/etc/systemd/system/{FIRST_BOOT}"


def drop_in(unit: str) -> str:
    return f"/etc/systemd/system/{unit}.d/50-nvidia-gpu-first-boot.conf"


def command_line(argv: Sequence[str]) -> str:
    """For ExecStart, which gives % and $ a meaning even between quotes."""
    return " ".join(json.dumps(word, ensure_ascii=False).replace("%", "%%").replace("$", "$$") for word in argv)
