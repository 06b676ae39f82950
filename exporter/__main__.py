"""`nvidia-gpu-exporter`: it serves, unless its first word names another command."""

import signal
import sys

from exporter.commands import entry

_COMMANDS = ("bundle", "doctor", "xid")


def main() -> int:
    argv = sys.argv[1:]
    command = argv.pop(0) if argv and argv[0] in _COMMANDS else "serve"
    if command == "serve":
        # A container's first process ignores a signal that has no handler. A pod that is told to leave while it starts
        # would then go on to hold the GPUs for its whole grace period.
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    return entry.run(f"exporter.commands.{command}", argv)


if __name__ == "__main__":
    sys.exit(main())
