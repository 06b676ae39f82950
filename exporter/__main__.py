"""`nvidia-gpu-exporter`: it serves, unless its first word names another command."""

import sys

from exporter.commands import entry

_COMMANDS = ("bundle", "doctor", "xid")


def main() -> int:
    argv = sys.argv[1:]
    command = argv.pop(0) if argv and argv[0] in _COMMANDS else "serve"
    return entry.run(f"exporter.commands.{command}", argv)


if __name__ == "__main__":
    sys.exit(main())
