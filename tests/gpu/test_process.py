import contextlib
import sys

import psutil

from exporter import process
from exporter.gpu.inventory import Inventory
from exporter.gpu.readings import Gpu, Reading
from tests.serving import until

# Like sudo around a command in a driver call: the wrapper dies, and what it started cannot be killed with it.
WRAPPER = """
import os, sys, time
if not os.fork():
    os.setsid()
    with open(sys.argv[1], "a") as pids:
        print(os.getpid(), file=pids)
time.sleep(60)
"""


def test_a_command_is_not_started_again_while_what_it_started_lives(tmp_path):
    pids = tmp_path / "pids"
    argv = [sys.executable, "-ISc", WRAPPER, str(pids)]
    try:
        assert process.run(argv, 2).timed_out
        assert "still stuck" in process.run(argv, 2).error
        (pid,) = pids.read_text().split()
        psutil.Process(int(pid)).kill()
        until(lambda: "did not answer" in process.run(argv, 2).error)
    finally:
        with contextlib.suppress(psutil.NoSuchProcess):
            psutil.Process(int(pids.read_text().split()[-1])).kill()


def test_a_daemon_that_keeps_the_pipes_does_not_hold_up_the_answer():
    outcome = process.run(["sh", "-c", "sleep 30 & echo $!; echo warned >&2; exit 3"], 20)
    psutil.Process(int(outcome.stdout)).kill()
    assert (outcome.code, outcome.stderr) == (3, "warned\n")


def test_a_replaced_or_passed_through_gpu_is_not_missed(tmp_path):
    def gpu(uuid, bus):
        return Gpu(uuid, f"00000000:{bus}:00.0", info={"index": "0"})

    (tmp_path / "0000:3b:00.0").mkdir()
    (tmp_path / "0000:3b:00.0/driver").symlink_to("../drivers/vfio-pci")
    inventory = Inventory(tmp_path)
    inventory.complete(Reading("exec", [gpu("a", "1A"), gpu("b", "3B"), gpu("c", "5E")]))
    after = inventory.complete(Reading("exec", [gpu("d", "1A")]))
    assert [(each.uuid, bool(each.problem)) for each in after.gpus] == [("d", False), ("c", True)]
