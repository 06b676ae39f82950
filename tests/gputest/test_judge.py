"""Which failures are a GPU's fault, which may be the test's, and which only warn."""

import itertools
from dataclasses import replace

import pytest

from exporter.host.kernel.ledger import Tally
from remediator.gputest import judge
from remediator.gputest.outcome import Outcome
from remediator.gputest.witnesses import Gpu
from tests.gputest.standin import address


def healthy(count):
    gpus = [Gpu(address(index), index, "H100", uncorrected=(3,), corrected=(5,)) for index in range(count)]
    stages = {gpu.address: {name: Outcome("passed", speed=100) for name in ("memory", "host")} for gpu in gpus}
    for outcomes in stages.values():
        outcomes["start"] = Outcome("passed")
    paths = dict.fromkeys(itertools.permutations(stages, 2), Outcome("passed"))
    return judge.Evidence(gpus, stages, paths, after={gpu.address: gpu for gpu in gpus})


def verdicts(evidence):
    return " ".join("warns" if g.result == "passed" and g.findings else g.result for g in judge.report(evidence).gpus)


@pytest.mark.parametrize(
    ("kinds", "expected"),
    [
        ("wrong passed", "fault passed"),
        ("suspect passed", "fault passed"),
        ("unknown passed", "unknown passed"),
        ("wrong wrong passed", "fault fault passed"),
        ("wrong wrong", "unknown unknown"),
        ("wrong suspect", "unknown unknown"),
        ("suspect unknown", "unknown unknown"),
        ("hardware hardware", "fault fault"),
        ("wrong", "fault"),
        ("suspect", "unknown"),
    ],
)
def test_a_failure_is_judged_by_the_siblings(kinds, expected):
    evidence = healthy(len(kinds.split()))
    for index, kind in enumerate(kinds.split()):
        evidence.stages[address(index)]["memory"] = Outcome(kind)
    assert verdicts(evidence) == expected


def test_another_model_is_no_witness():
    evidence = healthy(2)
    evidence.gpus[1] = replace(evidence.gpus[1], name="T4")
    evidence.stages[address(0)]["memory"] = Outcome("suspect")
    assert verdicts(evidence) == "unknown passed"
    for index in (0, 1):
        evidence.stages[address(index)]["memory"] = Outcome("wrong")
    assert verdicts(evidence) == "unknown unknown"


@pytest.mark.parametrize(
    ("broken", "expected"),
    [
        ("01", "fault fault passed"),
        ("01 10", "fault fault passed"),
        ("01 21", "passed fault passed"),
        ("01 10 02 20 12 21", "unknown unknown unknown"),
    ],
)
def test_who_is_blamed_for_broken_paths(broken, expected):
    evidence = healthy(3)
    for sender, receiver in broken.split():
        evidence.paths[address(int(sender)), address(int(receiver))] = Outcome("wrong")
    assert verdicts(evidence) == expected


@pytest.mark.parametrize(
    ("speeds", "expected"),
    [
        ((89, 100, 100), "warns passed passed"),
        ((91, 100, 100), "passed passed passed"),
        ((1, 100, 100), "warns passed passed"),
        ((80, 100), "passed passed"),
        ((70, 100), "warns passed"),
        ((1,), "passed"),
    ],
)
def test_speed_only_warns(speeds, expected):
    evidence = healthy(len(speeds))
    for index, speed in enumerate(speeds):
        evidence.stages[address(index)]["memory"] = Outcome("passed", speed=speed)
    assert verdicts(evidence) == expected
    assert judge.report(evidence).result == "passed"


def test_a_gpu_with_a_lower_power_limit_may_be_slower():
    evidence = healthy(3)
    evidence.gpus[0] = replace(evidence.gpus[0], power_limit="300 W")
    evidence.stages[address(0)]["memory"] = Outcome("passed", speed=50)
    assert verdicts(evidence) == "passed passed passed"


def xid(index, code, action):
    return Tally("xid", address(index)[:-2], code, action, 1, 0, 0, "")


@pytest.mark.parametrize(
    ("xids", "expected"),
    [
        ([xid(0, 13, "restart_app")], "fault passed"),
        ([xid(0, 13, "restart_app"), xid(1, 31, "restart_app")], "unknown unknown"),
        ([xid(0, 79, "reboot"), xid(1, 79, "reboot")], "fault fault"),
        ([xid(0, 121, "ignore")], "warns passed"),
        ([xid(0, 63, "ignore"), xid(1, 94, "restart_app")], "fault fault"),
        ([xid(0, 109, "reset_gpu"), xid(1, 109, "reset_gpu")], "unknown unknown"),
        ([xid(5, 79, "reboot")], "passed passed"),
    ],
)
def test_xids(xids, expected):
    assert verdicts(replace(healthy(2), xids=tuple(xids))) == expected


def test_a_job_that_started_meanwhile_may_have_caused_an_xid():
    evidence = replace(healthy(2), xids=(xid(0, 13, "restart_app"),))
    evidence.after[address(0)] = replace(evidence.gpus[0], processes=("python",))
    assert verdicts(evidence) == "unknown passed"


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"uncorrected": (4,)}, "fault"),
        ({"corrected": (6,)}, "warns"),
        ({"uncorrected": (0,)}, "passed"),
        ({"lost": True}, "fault"),
    ],
)
def test_what_the_driver_says_afterwards(change, expected):
    evidence = healthy(1)
    evidence.after[address(0)] = replace(evidence.gpus[0], **change)
    assert verdicts(evidence) == expected


def test_a_driver_that_no_longer_answers_is_no_pass():
    assert verdicts(replace(healthy(1), after=None, silence="nvidia-smi did not answer")) == "unknown"
    assert verdicts(replace(healthy(1), after={})) == "unknown"


def test_a_test_of_little_of_the_memory_says_so():
    evidence = healthy(1)
    evidence.stages[address(0)] |= {"start": Outcome("passed", size=100), "memory": Outcome("passed", size=49)}
    assert verdicts(evidence) == "warns"
