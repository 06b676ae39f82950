"""Which GPU Slurm means by an index. That is its place among the node's GPUs in gres.conf, and not its minor number.

With AutoDetect, Slurm counts along the PCI bus instead. Where the device files are out of order, the GPU that a job
really gets depends on whether Slurm confines it, so none is named.
"""

import re
import shlex
from collections.abc import Sequence

from exporter.pods.slurm import lists


def devices(text: str, node: str, types: Sequence[str]) -> list[str]:
    """Return a device id for each index, or none if that cannot be told. `types` has each GPU's Type in slurm.conf."""
    lines = [line for line in _lines(text) if node in lists.expand(line.get("nodename", node))]
    detects = [line for line in lines if "autodetect" in line]
    detects.sort(key=lambda line: "nodename" in line)  # a node's own line outranks the general one
    records = [line for line in lines if line.get("name", "").lower() == "gpu"]
    if any("multiplefiles" in line for line in records) or any("include" in line for line in lines):
        return []
    if detects and detects[-1]["autodetect"].lower() in ("nvml", "nvidia"):
        return [f"place-{place}-of-{len(types)}" for place in range(len(types))]

    minors, listed_types = [], []
    for line in records:
        for file in lists.expand(line.get("file", "")):
            if not (match := re.fullmatch(r"/dev/nvidia([0-9]+)", file)):
                return []
            minors.append(int(match[1]))
            listed_types.append(line.get("type", ""))
    if len(minors) != len(types) or minors != sorted(minors):
        return []
    if len(set(types)) > 1 and listed_types != list(types):  # Slurm regroups the lines by slurm.conf's order
        return []
    return [f"nvidia{minor}" for minor in minors]


def _lines(text: str) -> list[dict[str, str]]:
    found = []
    for line in text.replace("\r\n", "\n").replace("\\\n", " ").splitlines():
        words = shlex.split(re.sub(r"\s*=\s*", "=", line), comments=True)
        found.append({name.lower(): value for name, _, value in (word.partition("=") for word in words)})
    return found
