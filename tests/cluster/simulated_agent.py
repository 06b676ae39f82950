"""The agent command on a fixture node. While it has the file STALL, a reboot or a reset acts and then hangs."""

import sys
import time

from remediator.commands import agent
from remediator.execute.engine import Engine
from tests.host.node import KERNEL, Node
from tests.repair.simulated import Simulated

STALL = "/simulated/stall"
STALLED = "/simulated/stalled"  # Wait for this before killing the agent, or the fixture may be only half rebooted.


class Stalling(Simulated):
    def ask(self, argv, seconds=30):
        outcome = super().ask(argv, seconds)
        while {"reboot", "--gpu-reset"} & set(argv) and self.node.at(STALL).exists():
            self.node.write(STALLED)
            time.sleep(0.05)
        return outcome


class Existing(Node):
    def __init__(self, path):
        """Node's own would lay a new system over this one."""
        self.path, self.kernel, self.packages = path, KERNEL, {}


def engine(settings, *arguments, **options):
    return Engine(settings, *arguments, **options, machine=Stalling(Existing(settings.root)))


if __name__ == "__main__":
    agent.Engine = engine
    sys.exit(agent.main(sys.argv[1:]))
