"""`nvidia-gpu-exporter`: it serves, unless its first word names another command."""

import importlib
import os
import signal
import sys

from exporter.commands import entry

_COMMANDS = ("bundle", "doctor", "xid")
_AUTHORITIES = "SSL_CERT_FILE"


def main() -> int:
    argv = sys.argv[1:]
    command = argv.pop(0) if argv and argv[0] in _COMMANDS else "serve"
    if command == "serve":
        # A container's first process ignores a signal that has no handler. A pod that is told to leave while it starts
        # would then go on to hold the GPUs for its whole grace period.
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        _import_aiohttp()
    return entry.run(f"exporter.commands.{command}", argv)


def _import_aiohttp() -> None:
    """Its client loads every certificate authority at the import, which takes 2 MiB. We use only its server."""
    before = os.environ.get(_AUTHORITIES)
    os.environ[_AUTHORITIES] = os.devnull
    try:
        importlib.import_module("aiohttp")
    finally:
        if before is None:
            del os.environ[_AUTHORITIES]
        else:
            os.environ[_AUTHORITIES] = before


if __name__ == "__main__":
    sys.exit(main())
