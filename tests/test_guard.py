"""The guard is tried on a made-up program and directory only, so a broken guard would harm nothing."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests import guard
from tests.lab import tripwire
from tests.lab.cache import PROJECT

CONFTEST = """
import os
from pathlib import Path
from tests import guard

here = Path(__file__).parent
guard.PROGRAMS = ["pretend-reboot"]
guard.PATHS = [str(here / "kernel")]
guard.SYSTEM_PATH = [str(here / "sbin"), "/usr/bin", "/bin"]
os.environ["PATH"] = ":".join(guard.SYSTEM_PATH)
pytest_plugins = ["tests.guard"]
"""

CASE = """
def test_{name}():
    try:
        {code}
    except BaseException:
        assert {refused}
"""

REFUSED = {
    "by_name": "subprocess.run(['pretend-reboot'])",
    "by_path": "subprocess.run([PROGRAM])",
    "by_link": "os.symlink(PROGRAM, 'alias'); subprocess.run(['./alias'])",
    "with_its_own_path": "subprocess.run(['pretend-reboot'], env={'PATH': os.path.dirname(PROGRAM)})",
    "through_a_wrapper": "subprocess.run(['env', PROGRAM])",
    "through_a_shell": "subprocess.run('true && pretend-reboot', shell=True)",
    "through_os_system": "os.system(f'true; {PROGRAM}')",
    "through_posix_spawn": "os.waitpid(os.posix_spawn(PROGRAM, ['x'], {}), 0)",
    "through_asyncio": "asyncio.run(asyncio.create_subprocess_exec(PROGRAM))",
    "in_a_python_child": "subprocess.run([sys.executable], input=f'import os; os.system({PROGRAM!r})', text=True)",
    "write": "Path('kernel/panic').write_text('1')",
    "append": "os.open('kernel/panic', os.O_RDWR | os.O_APPEND)",
    "write_by_link": "os.symlink('kernel', 'detour'); Path('detour/panic').write_text('1')",
}
ALLOWED = {
    "read": "assert Path('kernel/panic').read_text() == '0'",
    "write_next_door": "Path('kernel-notes').write_text('1')",
    "own_stand_in": "subprocess.run(['pretend-reboot'], env={'PATH': os.path.abspath('stand-ins')}, check=True)",
    "the_lab": "assert process.run(PROGRAM, 'lab').returncode == 0",
}


@pytest.fixture(scope="module", params=[[], ["--numprocesses=1"]], ids=["alone", "xdist"])
def trial(request, tmp_path_factory):
    """A pytest run under the guard, in which every test swallows whatever is raised at it."""
    here = tmp_path_factory.mktemp("guard")
    scripts = {"sbin": f'echo "ran $*" >>{here}/evidence', "stand-ins": "exit 0"}
    for folder, body in scripts.items():
        (here / folder).mkdir()
        (here / folder / "pretend-reboot").write_text(f"#!/bin/sh\n{body}\n")
        (here / folder / "pretend-reboot").chmod(0o755)
    (here / "kernel").mkdir()
    (here / "kernel/panic").write_text("0")
    (here / "conftest.py").write_text(CONFTEST)
    (here / "test_trial.py").write_text(
        "import asyncio, os, subprocess, sys\nfrom pathlib import Path\nfrom tests.lab import process\n"
        f"PROGRAM = '{here}/sbin/pretend-reboot'\n"
        + "".join(
            CASE.format(name=name, code=code, refused=name in REFUSED) for name, code in (REFUSED | ALLOWED).items()
        )
    )
    environment = {"PYTHONPATH": str(PROJECT), "PATH": os.environ["PATH"], "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    argv = [sys.executable, "-m", "pytest", "-p", "xdist.plugin", "-rEf", "--basetemp=tmp", *request.param]
    result = subprocess.run(argv, cwd=here, env=environment, capture_output=True, text=True)
    assert f"{len(REFUSED | ALLOWED)} passed" in result.stdout, result.stdout + result.stderr
    return here, result.stdout


def test_every_attempt_fails_its_test_and_nothing_else_does(trial):
    _, output = trial
    failed = {line.split("::test_")[1].split()[0] for line in output.splitlines() if line.startswith("ERROR ")}
    assert failed == set(REFUSED)


def test_no_attempt_has_an_effect(trial):
    here, _ = trial
    assert (here / "evidence").read_text() == "ran lab\n"
    assert (here / "kernel/panic").read_text() == "0"


def test_this_run_is_guarded():
    stand_ins = Path(os.environ["PATH"].split(os.pathsep)[0])
    assert sorted(path.name for path in stand_ins.iterdir()) == sorted(guard.PROGRAMS)
    assert "/dev/kmsg" in os.environ[tripwire.RULES_VARIABLE]
