"""What files tell of MIG: how many instances there are, who manages them, and what a run has recorded of them."""

import json
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import asdict

from exporter.frozen import frozen
from exporter.host import services, system
from exporter.host.facts import attempt, maybe
from exporter.host.root import Root
from remediator.execute.journal import Run
from remediator.plan.actions import Argv
from remediator.plan.case import Mig

KEY = "mig"  # in Run.values
_UNIT = "nvidia-mig-manager.service"
_DEFAULT_CONFIG = "/etc/nvidia-mig-manager/config.yaml"


@frozen
class Instance:
    """This is a GPU instance, with the profiles of its compute instances."""

    profile: int
    start: int  # its first memory slice
    compute: tuple[int, ...] = ()


Layout = tuple[Instance, ...]  # of a GPU in MIG mode, in the order of their slices


@frozen
class Record:
    """This is what a run found before its first change."""

    layouts: Mapping[str, Layout]  # by address
    total: int = 0  # the instances that the node should have afterwards
    unread: int = 0  # those of them that nvidia-smi could not list

    def as_text(self) -> str:
        return json.dumps(asdict(self))


def recorded(run: Run) -> Record | None:
    """Return the run's record, or None if it has none that can be read."""
    try:
        document = json.loads(run.values[KEY])
        layouts = {
            address: tuple(Instance(each["profile"], each["start"], tuple(each["compute"])) for each in layout)
            for address, layout in document["layouts"].items()
        }
        return Record(layouts, int(document["total"]), int(document["unread"]))
    except (ValueError, KeyError, TypeError, AttributeError):
        return None


def inherited(root: Root, runs: Sequence[Run]) -> Mapping[str, Layout]:
    """Return what the last repair of the GPUs recorded, if it failed in this boot. It may have destroyed them."""
    for run in reversed(runs):
        record = recorded(run)
        if record is None or run.is_open:
            continue
        if run.state == "failed" and not run.acknowledged and run.boot_id == system.boot_id(root):
            return record.layouts
        break
    return {}


def survey(root: Root, runs: Sequence[Run]) -> Mig:
    return Mig(count(root), apply_config(root), bool(inherited(root, runs)))


def count(root: Root) -> int:
    """Count the GPU instances. Listing these directories works even when the driver hangs or nvidia-smi cannot run."""
    return len(maybe(attempt(lambda: root.glob("/proc/driver/nvidia/capabilities/gpu*/mig/gi*"))) or ())


def apply_config(root: Root) -> Argv:
    """Return the command that applies the layout of nvidia-mig-manager.service, or nothing if it has none.

    The service itself is never started: its hooks stop the kubelet, and its script may reboot the node.
    """
    settings = maybe(attempt(lambda: _environment(root))) or {}
    selected = settings.get("MIG_PARTED_SELECTED_CONFIG", "all-disabled")
    if selected == "all-disabled":  # as installed, so any instances were made in some other way
        return ()
    return ("nvidia-mig-parted", "apply", "-f", settings.get("MIG_PARTED_CONFIG_FILE", _DEFAULT_CONFIG), "-c", selected)


def has_manager(root: Root) -> bool:
    """Return whether something else creates instances at boot: that service, or the GPU Operator's MIG manager."""
    return bool(apply_config(root) or services.has_process(root, "nvidia-mig-manager"))


def _environment(root: Root) -> dict[str, str]:
    if not services.is_enabled(root, _UNIT):
        return {}
    settings: dict[str, str] = {}
    for path in root.glob(f"/etc/systemd/system/{_UNIT}.d/*.conf"):
        for line in root.text(path).splitlines():
            key, _, words = line.partition("=")
            if key.strip() != "Environment":
                continue
            try:
                settings |= system.assignments("\n".join(shlex.split(words)))
            except ValueError:  # systemd too ignores a line with an open quote
                continue
    return settings
