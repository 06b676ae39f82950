"""`apply` as a person types it, on the simulated node, and the processes that get in its way."""

from unittest import mock

from remediator.commands import apply as command
from remediator.commands import options
from tests.host.node import GPUS
from tests.repair import simulated


def apply(node, *words):
    """Return the exit status of `nvidia-gpu-remediator apply`."""

    def engine(args):
        return simulated.engine(node, wishes=options.repair_options(args))

    with mock.patch.multiple(options, engine=engine, require_own_host=lambda args: None):
        return command.main(words)


def start_job(node, *devices, pid=4242, unit="training.service"):
    """The first GPU on the bus is /dev/nvidia1, and the second /dev/nvidia0."""
    for address, minor in zip(GPUS, (1, 0), strict=True):
        node.write(f"/proc/driver/nvidia/gpus/{address}/information", f"Model: \t\t L4\nDevice Minor: \t {minor}\n")
    for number, device in enumerate(devices, 3):
        node.link(f"/proc/{pid}/fd/{number}", f"/dev/nvidia{device}")
    node.write(f"/proc/{pid}/comm", "python\n")
    node.write(f"/proc/{pid}/cgroup", f"0::/system.slice/{unit}\n")


def end_job(node, pid=4242):
    node.remove(f"/proc/{pid}")
