"""What `setup` writes and removes, on a simulated node. The lab tests start the units."""

import pytest

from remediator.commands import setup
from remediator.errors import RefusedError
from remediator.guard.installation import EXPORTER, GUARD, HEALTH_CHECK, SERVICE, path
from tests.repair import faults
from tests.unattended.rounds import Guard

UNITS = (*EXPORTER, *GUARD)


@pytest.fixture
def guard(node):
    return Guard(node)


def test_a_unit_that_someone_else_wrote_or_masked_is_neither_replaced_nor_removed(guard, node):
    socket, service = map(path, EXPORTER)
    node.write(socket, "[Socket]\nListenStream=1234\n")
    node.link(service, "/dev/null")
    setup.install(guard.machine, UNITS, slurm=True)
    assert node.at(path(SERVICE)).exists()
    setup.remove(guard.machine, UNITS)
    assert (node.at(socket).read_text(), node.at(service).is_symlink()) == ("[Socket]\nListenStream=1234\n", True)
    assert not node.at(path(SERVICE)).exists() and not node.at(HEALTH_CHECK).exists()


def test_the_health_check_goes_when_slurm_does(guard, node):
    for slurm in (True, False):
        setup.install(guard.machine, UNITS, slurm=slurm)
        assert node.at(HEALTH_CHECK).exists() == slurm
        assert ("--collect.slurm" in node.at(path(EXPORTER[1])).read_text()) == slurm


def test_nothing_is_removed_under_an_unfinished_repair(guard, node):
    setup.install(guard.machine, GUARD, slurm=False)
    faults.stale_cdi(node)
    plan = guard.engine.plan()
    guard.engine.start(plan.checks, plan.hash, plan.disruption, "guard/1")
    with pytest.raises(RefusedError, match="unfinished"):
        setup.remove(guard.machine, GUARD)
    assert node.at(path(SERVICE)).exists()
