"""SIGKILL before and after every step of every repair. The next run must bring the node to the same end."""

import itertools
import json
import os
import shutil
import signal
from functools import partial

import pytest

from remediator.execute import files, reboot, runner
from remediator.plan.actions import STATE
from tests.host.node import Node
from tests.repair import faults, simulated

HISTORY = f"{STATE}/gpu-history.json"
_NOT_THE_NODES = ("/simulated", "/run/nvidia-gpu-remediator", "/run/systemd/units", f"{STATE}/runs", "/proc/sys")

# Each point of failure costs a whole repair. `make test` tries every fourth, and `make test-lab` all of them.
at_each_point = pytest.mark.parametrize("step", [4, pytest.param(1, marks=pytest.mark.lab)])


def snapshot(node):
    found = {}
    for directory, _, names in os.walk(node.path):
        for path in (f"{directory.removeprefix(str(node.path))}/{name}" for name in names):
            if not path.startswith(_NOT_THE_NODES) and not node.at(path).is_symlink():
                found[path] = node.at(path).read_bytes()
    if HISTORY in found:  # Two runs differ in their time and boot, and must record the same events all the same.
        found[HISTORY] = [event | {"time": 0, "boot_id": ""} for event in json.loads(found[HISTORY])["events"]]
    return found, sorted(unit.name for unit in node.at("/run/systemd/units").iterdir() if "undo" not in unit.name)


def copy(node, path):
    twin = Node.__new__(Node)
    twin.path, twin.kernel, twin.packages = path, node.kernel, dict(node.packages)
    shutil.copytree(node.path, path, symlinks=True)
    return twin


def dies(engine, arrange):
    """Advance in a child, which `arrange` sets up to kill itself. False if it came to the end instead."""
    child = os.fork()
    if child == 0:
        try:
            arrange()
            simulated.finish(engine)
        finally:
            os._exit(0)
    return os.WIFSIGNALED(os.waitpid(child, 0)[1])


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def at_step(index, *, after):
    def mortal(function):
        def wrapped(job, argument):
            if job.run.steps[index].state != "running":
                return function(job, argument)
            try:
                return function(job, argument) if after else None
            finally:
                die()

        return wrapped

    runner._do, reboot.request = mortal(runner._do), mortal(reboot.request)


def after_change(engine, number):
    left = iter(range(number))

    def mortal(function):
        def wrapped(*args):
            result = function(*args)
            if result is not False and next(left, None) is None:
                die()
            return result

        return wrapped

    engine.machine.change, files.remove, os.replace = map(mortal, (engine.machine.change, files.remove, os.replace))


def begun(node, tmp_path):
    """An engine with an open run, and what the node looks like after that run if nothing disturbs it."""
    engine = simulated.engine(node)
    plan = engine.plan()
    engine.start((), plan.hash, plan.disruption)
    undisturbed = copy(node, tmp_path / "undisturbed")
    return engine, simulated.finish(simulated.engine(undisturbed)).state, snapshot(undisturbed)


@pytest.mark.parametrize("fault", faults.REPAIRS)
def test_before_and_after_every_step(node, tmp_path, fault):
    fault(node)
    engine, _, expected = begun(node, tmp_path)
    run = engine.runs()[-1]

    for index in range(len(run.steps)):
        for after in (False, True):
            assert dies(engine, partial(at_step, index, after=after))

    assert simulated.finish(engine).state == "succeeded"
    assert snapshot(node) == expected
    assert engine.machine.commands.count("systemctl reboot") == run.repairs.count("reboot")
    assert engine.plan().steps == ()  # so a second apply does nothing


@at_each_point
@pytest.mark.parametrize(
    ("fault", "behaviour", "state"),
    [
        (faults.wiped_handler, {}, "succeeded"),
        (faults.wiped_handler, {"handler_kills_cri": True}, "failed"),
        (faults.gsp_timeout, {"reset_works": False}, "failed"),
    ],
)
def test_after_every_write_and_command_where_something_must_be_undone(node, tmp_path, fault, behaviour, state, step):
    fault(node)
    simulated.Simulated(node).set(**behaviour)
    _, ending, expected = begun(node, tmp_path)
    assert ending == state

    for number in itertools.count(step=step):
        twin = copy(node, tmp_path / str(number))
        engine = simulated.engine(twin)
        if not dies(engine, partial(after_change, engine, number)):
            break
        simulated.finish(engine)
        assert engine.runs()[-1].state == state, (number, engine.runs()[-1].message)
        assert snapshot(twin) == expected, number
        assert engine.machine.get("persistent") == (fault is faults.gsp_timeout)
    assert number > 15
