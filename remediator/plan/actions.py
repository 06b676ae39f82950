"""Everything that a step can do. Each action is plain data, and can be done twice without harm.

The journal and a plan's hash use the names in `STORED` and the names of the fields, so those must never change.
A version that only a refreshed package index can tell stands as a blank, such as <version>, until `Choose` fills it.
"""

import hashlib
from dataclasses import field, fields
from typing import Any, Literal

from exporter.frozen import frozen

Argv = tuple[str, ...]
Wanted = tuple[tuple[str, str], ...]  # package names, each with its upstream version or ""

BRANCH, VERSION, TOOLKIT = "<branch>", "<version>", "<toolkit>"
STATE = "/var/lib/nvidia-gpu-remediator"
UNDO_SCRIPT = f"{STATE}/undo.sh"
ANY_CONTENT = "any"  # in place of a digest, for a file that an earlier step's package brings
# The metadata of a field that an action gained after its release. At its default the field is not stored, so that a
# plan keeps its hash, and with it its approval, across an upgrade.
ADDED = {"added": True}


def digest(text: str | None) -> str:
    return "absent" if text is None else hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()


@frozen
class Command:
    argv: Argv


@frozen
class Execute(Command):
    seconds: int = 120
    optional: bool = False  # a failure does not end the repair
    if_installed: bool = False  # skipped on a host without the program


@frozen
class Write:
    path: str
    text: str
    was: str = ""  # the digest of the content that the plan saw; the planner fills it in


@frozen
class Pin(Write):
    """Write a file whose text may hold blanks."""


@frozen
class Remove:
    path: str
    was: str = ""


@frozen
class Download:
    path: str
    url: str
    kind: Literal["key", "repo", "deb"]
    section: str = ""  # that a .repo file must have
    sha256: str = ""
    mirrors: tuple[tuple[str, str], ...] = ()  # to apply to the addresses inside a .repo file
    optional: bool = False  # the file that is there may serve


@frozen
class Manage(Command):
    """A package manager's command that installs nothing."""

    manager: str
    optional: bool = False
    reverts: str = ""  # a repository's file, put back as it was if the command fails


@frozen
class Choose(Command):
    """Find the newest version on offer that fits, and fill in the blanks."""

    manager: str
    package: str
    blank: str
    version: str = ""
    min_branch: int | None = None
    max_branch: int | None = None
    companion: str = ""  # a package that must be on offer at the same version
    modules: tuple[str, ...] = field(default=(), metadata=ADDED)  # prebuilt ones that must exist for that version


@frozen
class Fetch(Command):
    """Download packages, and so prove that they are available, remove nothing unrelated and add no kernel."""

    manager: str
    packages: Wanted
    may_remove: str = ""  # a regular expression
    optional: bool = field(default=False, metadata=ADDED)  # without that proof, this step and its Install are skipped
    modules: Wanted = field(default=(), metadata=ADDED)  # prebuilt ones, each with the driver that it must be built for


@frozen
class Install(Command):
    manager: str
    packages: Wanted
    optional: bool = field(default=False, metadata=ADDED)  # skipped if its Fetch was


@frozen
class Build(Command):
    """Build with DKMS, unless the kernel has a fitting module by then."""

    kernel: str


@frozen
class Autoinstall(Command):
    """Have DKMS build all that it knows, unless it has built this module by then."""

    kernel: str
    module: str


@frozen
class Probe(Command):
    """Have a vendor's own tool list its GPUs."""

    proof: str  # a regular expression that matches once for each
    gpus: tuple[str, ...]


@frozen
class Pause(Command):
    """Stop those of the units that run, and make sure that nothing else holds a GPU."""

    units: tuple[str, ...]
    spared: tuple[str, ...] = field(default=(), metadata=ADDED)  # GPUs whose jobs may carry on


@frozen
class Restore(Command):
    """Bring back whatever this repair stopped or unloaded."""


@frozen
class Unload(Command):
    modules: tuple[str, ...]


@frozen
class Load(Command):
    pass


@frozen
class Reset(Command):
    pass


@frozen
class Await(Command):
    what: Literal["gpus", "fabric"]


@frozen
class AwaitDriverPod(Command):
    """Wait until the GPU Operator's driver pod has built and loaded the driver."""

    seconds: int


@frozen
class RestartPod(Command):
    """Wait for the checks to pass, while the controller restarts a pod. The command is a person's way to do that."""

    checks: tuple[str, ...]
    seconds: int


@frozen
class Mark:
    """Record that the Xids from before the reset are dealt with."""

    path: str
    addresses: tuple[str, ...]


@frozen
class Quarantine:
    path: str
    addresses: tuple[str, ...]
    reason: str


@frozen
class Arm:
    """Leave a timer on the host that puts the files back and restarts the unit, unless the restart is confirmed."""

    path: str
    unit: str
    files: tuple[str, ...]


@frozen
class Restart(Command):
    unit: str
    runtime: Literal["", "containerd", "k3s", "rke2"] = ""  # a runtime that was stopped on purpose stays stopped
    probe: Argv = ()  # only in the journals of release 0.1.0
    socket: str = field(default="", metadata=ADDED)  # where the runtime must answer over CRI afterwards
    handler: str = field(default="", metadata=ADDED)  # the one that it must have then


@frozen
class Activate(Command):
    """Start, reload or restart Docker or CRI-O, and ask it whether it runs on its config. If not, roll back."""

    unit: str
    verb: Literal["start", "reload", "restart"]
    validate: Argv = ()  # must succeed first
    keeps_containers: bool = False  # the plan counts on Docker's live-restore
    may_start: bool = False  # restart it even if it was stopped on purpose


@frozen
class Generate(Command):
    """Write the CDI spec, through nvidia-cdi-refresh if the host has that by then."""

    spec: str
    direct: bool = field(default=False, metadata=ADDED)  # run this very command, even beside nvidia-cdi-refresh


@frozen
class Reboot(Command):
    module: str = ""  # what DKMS must have built for the next kernel, where that is not NVIDIA's driver


@frozen
class RestoreMig(Command):
    """Create again the MIG instances that these GPUs had when the run began."""

    gpus: tuple[str, ...]
    units: tuple[str, ...]  # to stop if MIG mode must be turned on, which a GPU in use refuses
    may_lose: bool  # instances that cannot be recorded do not stop the run


Action = Command | Write | Remove | Download | Mark | Quarantine | Arm

STORED: dict[str, type[Action]] = {
    "Run": Execute,
    "Write": Write,
    "Remove": Remove,
    "Download": Download,
    "Manage": Manage,
    "Choose": Choose,
    "Fetch": Fetch,
    "Install": Install,
    "Build": Build,
    "Autoinstall": Autoinstall,
    "Probe": Probe,
    "Pause": Pause,
    "Restore": Restore,
    "Unload": Unload,
    "Load": Load,
    "Reset": Reset,
    "Await": Await,
    "AwaitDriverPod": AwaitDriverPod,
    "RestartPod": RestartPod,
    "Mark": Mark,
    "Quarantine": Quarantine,
    "Arm": Arm,
    "Restart": Restart,
    "Activate": Activate,
    "Generate": Generate,
    "Reboot": Reboot,
    "Pin": Pin,
    "RestoreMig": RestoreMig,
}
_STORED_NAMES = {kind: name for name, kind in STORED.items()}


def stored_name(action: Action) -> str:
    return _STORED_NAMES[type(action)]


def stored_fields(action: Action) -> dict[str, Any]:
    stored = {}
    for each in fields(action):
        value = getattr(action, each.name)
        if each.metadata != ADDED or value != each.default:
            stored[each.name] = value
    return stored
