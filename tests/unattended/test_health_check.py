"""Slurm's HealthCheckProgram."""

import os
import subprocess
import sys

import pytest

from remediator.commands import guard_flags, health_check, options
from remediator.guard.slurm import PREFIX, Slurm
from tests.repair import faults
from tests.unattended.rounds import Controller


@pytest.fixture
def slurm(monkeypatch):
    controller = Controller()
    monkeypatch.setattr(options, "require_own_host", lambda args: None)
    monkeypatch.setattr(guard_flags, "slurm", lambda *_: Slurm(controller, "gpu1"))
    monkeypatch.setattr(health_check, "_SECONDS", 60)  # past it, the command ends its process
    return controller


def test_it_drains_for_a_fault_that_breaks_jobs_and_never_repairs_or_resumes(node, slurm):
    def check(*words):
        assert health_check.main([f"--host.root={node.path}", *words]) == 0
        return slurm.changes

    faults.new_kernel(node)
    assert check() == []
    faults.stale_cdi(node)
    assert check("--dry-run") == []
    assert (check(), check()) == (["drain"], ["drain"])
    assert slurm.reason.startswith(f"{PREFIX} cdi_stale. ")
    assert "cdi_stale" in node.noise()
    node.remove("/etc/cdi")
    assert check() == ["drain"]


def test_it_ends_whatever_hangs(node):
    os.mkfifo(node.at("/policy"))
    code = "import sys; from remediator.commands import health_check as h; h._SECONDS = 0.2; h.main(sys.argv[1:])"
    argv = [sys.executable, "-c", code, f"--host.root={node.path}", f"--policy={node.at('/policy')}"]
    done = subprocess.run(argv, capture_output=True, text=True, timeout=60, check=True)
    assert "unknown" in done.stdout
