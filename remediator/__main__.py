"""`nvidia-gpu-remediator`: its first word names the command."""

import sys

from exporter import __version__
from exporter.commands import entry

COMMANDS = {
    "plan": ("remediator.commands.plan", "show the repair for failed checks; changes nothing"),
    "apply": ("remediator.commands.apply", "show the plan, ask, repair and verify"),
    "install": ("remediator.commands.install", "go from a bare system to a working GPU node"),
    "verify": ("remediator.commands.verify", "prove that the GPU stack works; changes nothing"),
    "test": ("remediator.commands.test", "load the idle GPUs, and check their memory, arithmetic and copies"),
    "ack": ("remediator.commands.ack", "declare past faults and a quarantine dealt with"),
    "history": ("remediator.commands.history", "list this host's repairs, or show one"),
    "setup": ("remediator.commands.setup", "install or remove the systemd units of the exporter and the guard"),
    "guard": ("remediator.commands.guard", "one unattended round: diagnose, decide, repair and verify"),
    "health-check": ("remediator.commands.health_check", "on Slurm: drain this node if it has a fault"),
    "controller": ("remediator.commands.controller", "on Kubernetes: turn alerts into repairs, within a budget"),
    "agent": ("remediator.commands.agent", "on Kubernetes: repair this node, as the controller admits"),
    "cleanup": ("remediator.commands.cleanup", "on Kubernetes: remove every mark that the controller has left"),
}


def main() -> int:
    word, *argv = sys.argv[1:] or [""]
    if word == "--version":
        print(f"nvidia-gpu-remediator {__version__}")
        return 0
    if word not in COMMANDS:
        return _usage(word)
    from remediator.errors import RepairError

    try:
        return entry.run(COMMANDS[word][0], argv)
    except RepairError as error:
        sys.stdout.flush()
        print(error, file=sys.stderr)
        return 1


def _usage(word: str) -> int:
    asked = word in ("-h", "--help", "help")
    lines = [
        *([f"There is no command {word!r}.", ""] if word and not asked else []),
        "usage: nvidia-gpu-remediator COMMAND [--help]",
        "",
        "Install and repair this node's GPU driver, container toolkit and runtime.",
        "",
        *(f"  {name:<14}{summary}" for name, (_, summary) in COMMANDS.items()),
    ]
    print("\n".join(lines), file=sys.stdout if asked else sys.stderr)
    return 0 if asked else 2


if __name__ == "__main__":
    sys.exit(main())
