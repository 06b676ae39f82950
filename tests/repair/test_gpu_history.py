"""Each GPU's history, the quarantine of repeat offenders, and what is remembered of a GPU test."""

import json
import shutil
import time
from dataclasses import replace

import pytest

from exporter.checks.catalogue import GPU_FAULTS
from exporter.checks.report import evaluate
from exporter.commands import doctor
from exporter.host import gpu_history
from exporter.host.facts import Facts, GpuState, KernelLog, Pci
from exporter.host.root import Root
from exporter.metrics import host as metrics
from remediator.commands import history
from remediator.execute.journal import RUNS
from remediator.plan.case import RepairOptions
from remediator.plan.nvidia import repeats
from tests.host.node import GPUS
from tests.repair import faults, simulated
from tests.repair.simulated import repair
from tests.repair.terminal import apply
from tests.repair.test_gpu_test import tested  # noqa: F401 (a fixture)

FIRST, SECOND = GPUS
UUID = "GPU-0000000{0}-aaaa-4bbb-8ccc-00000000000{0}"
RESET, REBOOT = {"recovery": "reset"}, {"recovery": "reboot"}


class Bench:
    """A node whose two GPUs share a serial number, as on one board, and differ in their UUIDs."""

    def __init__(self, node):
        self.node, self.engine = node, simulated.engine(node)
        self.uuids = {FIRST: UUID.format(1), SECOND: UUID.format(2)}

    def set(self, states):
        gpus = {address: {"uuid": uuid, **states.get(address, {})} for address, uuid in self.uuids.items()}
        self.engine.machine.set(gpus=gpus)

    def mend(self, *incidents):
        for states in incidents:
            self.set(states)
            assert repair(self.engine, *GPU_FAULTS).state == "succeeded"

    def would(self, states, **options):
        self.set(states)
        return simulated.engine(self.node, wishes=RepairOptions(**options)).plan(GPU_FAULTS).repairs

    @property
    def events(self):
        return gpu_history.read(Root(self.node.path))


@pytest.fixture
def bench(node):
    return Bench(node)


@pytest.fixture
def twice(bench):
    """The first GPU has had a reset and a reboot, and the journal no longer has either."""
    bench.mend({FIRST: RESET}, {FIRST: REBOOT})
    shutil.rmtree(bench.node.at(RUNS))
    return bench


def test_the_third_fault_in_a_week_ends_in_a_quarantine_and_a_release_starts_the_count_again(twice, capsys):
    twice.set({FIRST: RESET})
    assert "Once it is quarantined, run `ack` first" in " ".join(twice.engine.plan(GPU_FAULTS).notes)
    run = repair(twice.engine)
    assert (run.state, run.repairs) == ("succeeded", ("quarantine",))
    verdict = twice.engine.report()["gpu_needs_replacement"]
    assert verdict.gpus == (FIRST,)
    assert (
        "(serial 1650): a repeat offender, faulty again after 2 resets or reboots within 7 days" in verdict.evidence[0]
    )
    assert twice.engine.plan(["gpu_needs_reset"]).refused

    assert history.main(["--gpus", "--json", f"--host.root={twice.node.path}"]) == 0
    (gpu,) = json.loads(capsys.readouterr().out)["gpus"]
    assert (gpu["serial"], gpu["uuid"]) == ("1650", UUID.format(1))
    seen = [(event["repairs"], event["result"], event["counts"]) for event in gpu["events"]]
    assert seen == [
        (["gpu_reset"], "succeeded", True),
        (["reboot"], "succeeded", True),
        (["quarantine"], "quarantined", False),
    ]
    history.main(["--gpus", f"--host.root={twice.node.path}"])
    assert "succeeded for gpu_needs_reset (repair 1, gpu_reset)" in capsys.readouterr().out
    (family,) = [each for each in metrics.families(twice.engine.report()) if "gpu_repair" in each.name]
    assert [labels["uuid"] for labels, _ in family.samples] == [UUID.format(1).removeprefix("GPU-")] * 2

    twice.engine.ack()
    assert twice.events[-1].result == "released"
    assert twice.would({FIRST: RESET}) == ("gpu_reset",)


def test_who_is_no_repeat_offender(twice, monkeypatch):
    assert twice.would({FIRST: REBOOT}) == ("quarantine",)
    assert twice.would({SECOND: RESET}) == ("gpu_reset",), "it was only rebooted along with the other"
    assert twice.would({FIRST: RESET, SECOND: RESET}) == ("gpu_reset",), "this fault is not its own"
    assert twice.would({FIRST: RESET}, repeat_limit=0) == twice.would({FIRST: RESET}, repeat_limit=3) == ("gpu_reset",)
    with monkeypatch.context() as patch:
        later = time.time() + 7 * 86400 + 1
        patch.setattr(time, "time", lambda: later)
        assert twice.would({FIRST: RESET}) == ("gpu_reset",)
        assert twice.would({FIRST: RESET}, repeat_seconds=8 * 86400) == ("quarantine",)
    twice.uuids[FIRST] = UUID.format(3)
    assert twice.would({FIRST: RESET}) == ("gpu_reset",), "it has been replaced"


def test_the_command_line_can_repair_an_offender_once_more(twice):
    twice.set({FIRST: RESET})
    assert apply(twice.node, "gpu_needs_reset", "--yes", "--repeat-limit=0") == 0
    assert twice.events[-1].repairs == ("gpu_reset",)


def test_a_failed_reset_and_its_reboot_count_once(bench):
    bench.set({FIRST: RESET})
    bench.engine.machine.set(reset_works=False)
    assert [repair(bench.engine).state for _ in range(2)] == ["failed", "succeeded"]
    assert [event.counts for event in bench.events] == [False, True]


def test_two_checks_of_one_gpu_count_once(bench):
    bench.set({FIRST: REBOOT})
    faults.xid(bench.node, 119)
    repair(bench.engine, "gpu_needs_reset")
    assert not any(event.counts for event in bench.events)


def test_a_fault_of_every_gpu_is_recorded_and_not_counted(bench):
    bench.mend({FIRST: RESET, SECOND: RESET})
    assert [(event.address, event.counts) for event in bench.events] == [(FIRST, False), (SECOND, False)]


@pytest.mark.parametrize(
    ("states", "blamed"),
    [
        ({0: RESET, 1: RESET}, [0, 1]),
        (dict.fromkeys(range(4), RESET), []),
        ({0: RESET, 1: RESET, 2: REBOOT, 3: REBOOT}, []),
        (dict.fromkeys(range(8), REBOOT) | {5: RESET}, [5]),
    ],
)
def test_who_is_to_blame_among_eight(bench, states, blamed):
    gpu = bench.engine.look().pci.gpus[0]
    addresses = [f"0000:1{number}:00.0" for number in range(8)]
    facts = replace(
        bench.engine.look(),
        pci=Pci(tuple(replace(gpu, address=address) for address in addresses)),
        gpu_states=tuple(GpuState(address, **states.get(number, {})) for number, address in enumerate(addresses)),
    )
    assert repeats.to_blame(facts, evaluate(facts)) == {addresses[number] for number in blamed}
    assert not repeats.to_blame(replace(facts, is_a_drill=True), evaluate(facts))


def test_a_gpu_is_not_blamed_while_the_driver_is_broken(bench):
    faults.upgraded_driver(bench.node)
    faults.xid(bench.node, 79)
    assert not repeats.to_blame(bench.engine.look(), bench.engine.report())


def test_a_gpu_that_does_not_answer_is_known_from_the_log_or_from_this_boot(bench):
    bench.mend({FIRST: RESET})
    (event,) = bench.events
    silent = Facts(gpu_history=bench.events)
    assert repeats.identify(silent, FIRST, event.boot_id).is_about(event)
    assert not repeats.identify(silent, FIRST, "a later boot").is_about(event)
    bench.node.log(f"NVRM: GPU at PCI:0000:3b:00: {event.uuid}", "NVRM: Xid (PCI:0000:3b:00): 79, pid=1, name=x")
    log = KernelLog(bench.engine.look().kernel_log.unresolved)
    assert repeats.identify(replace(silent, kernel_log=log), FIRST, "a later boot").serial == "1650"


@pytest.mark.parametrize("text", ["{", '{"version": 1, "events": [{"time": "noon"}]}', '{"version": 2}'])
def test_a_history_that_cannot_be_read_stops_no_repair_and_is_not_lost(bench, text):
    bench.node.write(gpu_history.PATH, text)
    bench.mend({FIRST: RESET})
    assert text in [path.read_text() for path in bench.node.at(gpu_history.PATH).parent.glob("gpu-history.json*")]
    assert text == '{"version": 2}' or len(bench.events) == 1


def test_a_failed_test_is_remembered_until_it_is_acknowledged(node, tested, capsys):  # noqa: F811
    faults.xid(node, 119)
    tested.levels = (None, "fault")
    assert apply(node, "--yes", "--gpu-test") == 1
    capsys.readouterr()
    assert doctor.main([f"--host.root={node.path}"]) == 1
    assert f"{SECOND} (serial 1650): it failed the GPU test after repair 1" in capsys.readouterr().out
    faults.xid(node, 79)
    assert apply(node, "--yes", "--reboot") == 1
    engine = simulated.engine(node)
    assert len(engine.runs()) == 1
    engine.ack()
    assert apply(node, "--yes") == 0


def test_a_test_that_could_not_tell_is_recalled_by_the_next_apply(node, tested, capsys):  # noqa: F811
    faults.xid(node, 119)
    tested.levels = (None, "unknown")
    assert [apply(node, "--yes", "--gpu-test"), apply(node, "--yes")] == [1, 1]
    assert "Repair 1 is still not verified" in capsys.readouterr().out
    simulated.engine(node).ack()
    assert apply(node, "--yes") == 0
