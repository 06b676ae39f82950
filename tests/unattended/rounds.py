"""Rounds of the guard on a simulated node, with a clock that a test sets and a Slurm that lives in memory."""

import time
from dataclasses import dataclass, field, replace

import pytest

from exporter.host import guard
from exporter.host.gather import Settings
from exporter.process import Outcome
from remediator.cluster.policy import Policy
from remediator.execute.engine import Engine
from remediator.guard.round import Round
from remediator.guard.slurm import Slurm
from tests.repair import simulated


class Killed(BaseException):
    """Nothing in the guard catches this."""


def policy(**changes):
    modes = {**Policy().repairs, **changes.pop("repairs", {})}
    return replace(Policy(), repairs=modes, **changes)


@dataclass
class Controller:
    """Answers as Slurm 22.05 does in test_lab_slurm.py. `before` hears each command first, and may raise."""

    reasons: dict = field(default_factory=lambda: {"gpu1": "", "gpu2": "", "gpu3": ""})
    has_jobs: bool = False
    is_away: bool = False
    reboot_requested: bool = False
    changes: list = field(default_factory=list)
    before: object = lambda argv: None

    @property
    def reason(self):
        return self.reasons["gpu1"]

    def __call__(self, argv):
        self.before(argv)
        if self.is_away:
            return Outcome(1, stderr="slurm_load_partitions: Unable to contact slurm controller (connect failure)\n")
        given = dict(word.partition("=")[::2] for word in argv)
        if argv[0] == "sinfo":
            return Outcome(0, "".join(self._line(name) for name in self.reasons if given.get("--nodes", name) == name))
        self.changes.append(given.get("state", argv[1]))
        self.reboot_requested = argv[1] == "reboot"
        if argv[1] != "cancel_reboot":
            self.reasons["gpu1"] = given.get("reason", "") + " : reboot issued" * self.reboot_requested
        return Outcome(0)

    def _line(self, name):
        reason, is_this = self.reasons[name], name == "gpu1"
        states = ["mixed" if self.has_jobs and is_this else "idle", *["drain"] * bool(reason)]
        states += ["reboot_issued"] * (self.reboot_requested and is_this)
        return f"{name}|{name}|{'+'.join(states)}|gpu:2|{reason or 'none'}\n"


class Guard:
    def __init__(self, node, controller=None):
        self.node, self.controller = node, controller
        self.machine = simulated.Simulated(node)
        self.policy, self.ahead = policy(), 0

    def round(self, **settings):
        """By default a fault counts at once."""
        scheduler = Slurm(self.controller, "gpu1") if self.controller else None
        settings = {"fault_seconds": 0, "clock": lambda: time.time() + self.ahead} | settings
        return Round(self.engine, self.policy, scheduler, **settings).run()

    def dies_as_its_repair_begins(self):
        def die(run, news):
            raise Killed

        with pytest.raises(Killed):
            self.round(watch=die)

    def decides(self, **settings):
        ruling = self.round(**settings).ruling
        return f"{ruling.decision} {ruling.reason}".strip()

    @property
    def engine(self):
        return Engine(Settings(self.node.path), unattended=True, machine=self.machine)

    @property
    def outcomes(self):
        return [run.state for run in self.engine.runs()]

    @property
    def state(self):
        return guard.read(self.machine.root)
