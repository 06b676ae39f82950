"""A GPU machine with the real agent and engine on it. Its files and commands are tests/repair/simulated.py's."""

import asyncio
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime

from exporter.host.gather import Settings
from remediator.cluster.agent import Agent, Waits
from remediator.execute import journal
from remediator.execute.engine import Engine
from remediator.plan.case import RepairOptions
from tests.cluster.memory import loop
from tests.cluster.memory.network import Connection
from tests.host.node import GPUS, case, healthy
from tests.repair import faults
from tests.repair.simulated import Simulated

CDI = "cdi_stale"
HANDLER = "containerd_runtime_missing"
FILES = "driver_files_missing"
RESET = "gpu_needs_reset"
REBOOT = "gpu_needs_reboot"
REPLACE = "gpu_needs_replacement"

_COMMAND_SECONDS = 0.1
_SHUTDOWN_SECONDS = 1.5
_BOOT_SECONDS = 2


@dataclass(frozen=True)
class Fault:
    cause: Callable  # It is given the Host.
    resists: dict = field(default_factory=dict)  # the settings of `Simulated` with which its repair fails


def _gpu_state(address, **state):
    def cause(host):
        gpus = host.machine.get("gpus")
        host.machine.set(gpus=gpus | {address: gpus.get(address, {}) | state})

    return cause


FAULTS = {
    CDI: Fault(lambda host: faults.stale_cdi(host.tree), {"fails": {"nvidia-ctk cdi": [1, "no space left"]}}),
    HANDLER: Fault(lambda host: faults.wiped_handler(host.tree), {"handler_kills_cri": True}),
    FILES: Fault(lambda host: faults.deleted_module(host.tree), {"fails": {"dkms": [1, "bad return status"]}}),
    RESET: Fault(_gpu_state(GPUS[0], recovery="reset"), {"reset_works": False, "reboot_works": False}),
    REBOOT: Fault(_gpu_state(GPUS[1], recovery="reboot"), {"reboot_works": False}),
    REPLACE: Fault(_gpu_state(GPUS[0], remap_failed=True)),
}


@dataclass
class Started:
    """A run that the engine has begun. `run` is its latest record in the journal."""

    at: datetime
    run: journal.Run

    @property
    def order(self):
        """The UID of the GpuRepair that asked for it, and the round."""
        _, uid, number = self.run.label.split("/")
        return uid, int(number)


class Host:
    """While `stalls` is set, a command that changes the machine does not return, and a reboot does not end."""

    def __init__(self, cluster, name, path):
        self.name, self.tree, self.stalls = name, healthy(path), False
        self.machine = _Machine(self)
        self.engine = _Engine(self, cluster, RepairOptions(repeat_limit=0))
        self.connection = Connection(cluster.server, cluster.latency)
        self.started = []
        self.is_up, self.is_gone = True, False
        self._cluster, self._agent, self._reboot = cluster, None, None

    @property
    def ran(self):
        """The kinds of repair that have begun here, in order."""
        return [name for each in self.started for name in each.run.repairs]

    @property
    def running(self):
        return next((each for each in self.started[-1:] if each.run.is_open), None)

    def break_(self, check, incurable=False):
        """Make a check fail, without an alert."""
        fault = FAULTS[check]
        fault.cause(self)
        if incurable:
            fails = self.machine.get("fails") | fault.resists.get("fails", {})
            self.machine.set(**fault.resists | {"fails": fails})

    def await_remap(self):
        """Make the check RESET fail in its deferrable way, without an alert."""
        _gpu_state(GPUS[0], remap_pending=True)(self)

    def heal(self):
        """Fix every fault of FAULTS by hand."""
        self.tree.driver()
        self.tree.write("/etc/cdi/nvidia.yaml", case("cdi/fresh.yaml"))
        self.tree.containerd(case("containerd/v2-ok.toml"))
        self.machine.set(gpus={})

    def limit_repeats(self):
        """Restart the agent with the default limit on repeats. Otherwise it is off, and hides no other cap."""
        self.kill_agent()
        self.engine = _Engine(self, self._cluster, RepairOptions())
        self.start_agent()

    def start_agent(self):
        """Start the agent, unless it runs or the machine is down."""
        if self._agent is None and self.is_up:
            cluster = self._cluster
            waits = Waits(diagnosis=cluster.diagnose_interval, holders=120)
            agent = Agent(self.connection.api, cluster.namespace, self.name, self.engine, waits)
            self._agent = cluster.spawn(agent.run())

    def kill_agent(self):
        if self._agent:
            self._agent.cancel()
            self._agent = None

    def power_off(self):
        """Stop the machine for good."""
        self.kill_agent()
        self.is_up, self.is_gone = False, True
        if self._reboot:
            self._reboot.cancel()

    def begin_reboot(self):
        if self._reboot is None:
            self._reboot = self._cluster.spawn(self._go_down_and_come_back())

    async def _go_down_and_come_back(self):
        await asyncio.sleep(_SHUTDOWN_SECONDS)
        self.kill_agent()
        self.is_up = False
        self._cluster.set_ready(self.name, False)
        await asyncio.sleep(_BOOT_SECONDS)
        while self.stalls:
            await asyncio.sleep(1)
        Simulated.reboot(self.machine)
        self.is_up, self._reboot = True, None
        self._cluster.set_ready(self.name, True)
        self.start_agent()


class _Machine(Simulated):
    """Its commands take time, so that things can happen in the middle of a repair."""

    def __init__(self, host):
        super().__init__(host.tree)
        self._host, self._seen, self._facts = host, None, None

    def look(self, settings):
        """Read the facts again only if the tree has changed. Looking is most of what these tests cost."""
        if (seen := (settings, _contents(settings.root))) != self._seen:
            self._seen, self._facts = seen, super().look(settings)
        return self._facts

    def change(self, argv, seconds, say):
        outcome = super().change(argv, seconds, say)
        loop.pause(_COMMAND_SECONDS)
        while self._host.stalls:
            loop.pause(1)
        return outcome

    def reboot(self):
        self._host.begin_reboot()


def _contents(directory):
    """Return all that a look could see under a directory. It reads neither the journal nor the list of commands."""
    found = {}
    for entry in os.scandir(directory):
        if entry.path.endswith((journal.RUNS, "/simulated/commands")):
            continue
        if entry.is_symlink():
            found[entry.name] = os.readlink(entry)  # noqa: PTH115 - this walk runs at every look
        elif entry.is_dir():
            found[entry.name] = _contents(entry)
        else:
            status = entry.stat()
            found[entry.name] = (status.st_mode, status.st_mtime_ns, entry.is_file() and _read(entry, status.st_size))
    return found


def _read(path, size):
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return os.read(descriptor, size)
    finally:
        os.close(descriptor)


class _Engine(Engine):
    """The real engine. It only adds a note of each run for the test to read."""

    def __init__(self, host, cluster, options):
        super().__init__(Settings(host.tree.path), options, unattended=True, machine=host.machine)
        self._host, self._cluster = host, cluster

    def start(self, *arguments, **options):
        run = super().start(*arguments, **options)
        if all(each.run.id != run.id for each in self._host.started):
            self._host.started.append(Started(self._cluster.now, run))
            self._cluster.on_change()
        return run

    def advance(self, **options):
        run = super().advance(**options)
        for each in self._host.started:
            if run and each.run.id == run.id:
                each.run = run
        return run
