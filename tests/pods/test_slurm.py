"""Slurm's jobs and their GPUs. The answers are worded as those of Slurm 22.05 in tests/unattended/test_lab_slurm.py."""

import subprocess
import sys

import pytest

from exporter.gpu.readings import Gpu
from exporter.pods.claims import Devices, resolve
from exporter.pods.slurm import gres, lists
from exporter.pods.slurm.watcher import JobWatcher
from exporter.process import Outcome
from tests.host.node import Node

# The first on the bus has the last minor number.
GPUS = [Gpu(f"u{place}", f"00000000:{place}A:00.0", info={"name": "L4"}, minor=3 - place) for place in range(4)]
JOB = """\
JobId=12 JobName={name}
   UserId=user1(1000) GroupId=user1(1000) MCS_label=N/A
   JOB_GRES=gpu:3
     Nodes=gpu[08-09] CPU_IDs=0 Mem=0 GRES=gpu:l4:2(IDX:0-1),nic:1(IDX:2)
     Nodes=gpu10 CPU_IDs=0-3 Mem=0 GRES=gpu:l4:2(IDX:1,3)
"""


class Site:
    def __init__(self, path, name="gpu10"):
        self.node, self.asked, self.is_away, self.job_name = Node(path), [], False, "train"
        self.node.write("/etc/slurm/gres.conf", "Name=gpu File=/dev/nvidia[0-3]\n")
        self.watcher = JobWatcher(name, root=path, run=self._answer)

    def step(self, pid, uid=0):
        self.node.write(f"/proc/{pid}/comm", "slurmstepd\n")
        self.node.write(f"/proc/{pid}/cmdline", "slurmstepd: [12.batch]\0\0")
        self.node.write(f"/proc/{pid}/status", f"Name:\tslurmstepd\nUid:\t{uid}\t{uid}\n")

    def held(self):
        self.watcher.refresh()
        allocations, unknown = resolve(self.watcher.claims(), Devices().updated(GPUS))
        return [each.uuid for each in allocations], bool(unknown)

    def _answer(self, argv, seconds):
        self.asked.append(argv)
        if self.is_away:
            return Outcome(1, stderr="slurm_load_jobs error: Unable to contact slurm controller (connect failure)")
        if argv[0] == "squeue":
            return Outcome(0, "12|user1|(null)|train\n")
        return Outcome(0, JOB.format(name=self.job_name) if "job" in argv else "   Gres=gpu:l4:4(S:0-1),nic:4\n")


@pytest.mark.parametrize(
    ("name", "config", "expected"),
    [
        ("gpu10", "Name=gpu File=/dev/nvidia[0-3]", ["u0", "u2"]),
        ("gpu09", "Name=gpu File=/dev/nvidia[0-3]", ["u2", "u3"]),
        ("gpu10", "AutoDetect=nvml", ["u1", "u3"]),
    ],
)
def test_a_job_holds_this_nodes_share_of_its_gpus(tmp_path, name, config, expected):
    site = Site(tmp_path, name)
    site.node.write("/etc/slurm/gres.conf", config)
    site.step(100)
    assert site.held() == (expected, False)
    assert {claim.holder for claim in site.watcher.claims()} == {("user1", "job-12", "12", "user1", "", "train")}


def test_the_controller_is_asked_only_about_a_new_or_requeued_job(tmp_path):
    site = Site(tmp_path)
    site.step(99, uid=1000)
    assert (site.held(), site.asked) == (([], False), [])
    site.step(100)
    first = site.held()
    site.is_away, site.asked = True, []
    site.step(101)
    assert (site.held(), site.asked) == (first, [])
    site.node.remove("/proc/100", "/proc/101")
    site.step(102)
    assert (site.held(), site.held(), len(site.asked)) == (([], True), ([], True), 1)


def test_a_job_name_that_poses_as_an_answer_names_no_gpu(tmp_path):
    site = Site(tmp_path)
    site.job_name = "x\n     Nodes=gpu10 CPU_IDs=0 Mem=0 GRES=gpu:1(IDX:2)"
    site.step(100)
    assert site.held() == ([], True)


@pytest.mark.parametrize(
    ("config", "types", "expected"),
    [
        ("# GPUs\r\n\r\nnodename=n[1-2] NAME=gpu \\\r\n File = /dev/nvidia[2,5]\r\n", "aa", ["nvidia2", "nvidia5"]),
        ("NodeName=n2 Name=gpu File=/dev/nvidia0\nNodeName=n1 Name=gpu File=/dev/nvidia1", "a", ["nvidia1"]),
        ("NodeName=n1 AutoDetect=off Name=gpu File=/dev/nvidia1\nAutoDetect=nvml", "a", ["nvidia1"]),
        ("Name=gpu Type=a File=/dev/nvidia0\nName=gpu Type=b File=/dev/nvidia1", "ab", ["nvidia0", "nvidia1"]),
        ("Name=gpu Type=a File=/dev/nvidia0\nName=gpu Type=b File=/dev/nvidia1", "ba", []),
        ("Name=gpu File=/dev/nvidia1\nName=gpu File=/dev/nvidia0", "aa", []),
        ("Name=gpu File=/dev/nvidia[0-3]", "aa", []),
        ("Name=gpu File=/dev/dri/renderD128", "a", []),
        ("AutoDetect=nvml\nName=gpu MultipleFiles=/dev/nvidia0,/dev/nvidia-caps/nvidia-cap21", "a", []),
        ("AutoDetect=nvml\nInclude more.conf", "a", []),
    ],
)
def test_an_index_leads_to_a_device_only_where_that_is_certain(config, types, expected):
    assert gres.devices(config, "n1", list(types)) == expected


def test_a_place_on_the_bus_counts_only_among_as_many_whole_gpus():
    devices = Devices().updated(GPUS)
    assert (devices.at(1, 4), devices.at(1, 3)) == ("u1", "")
    assert Devices(migs={"m": ("u0", "1")}, on_bus=devices.on_bus).at(1, 4) == ""


def test_lists_of_names():
    assert lists.expand("r[1-2]n[09-10],login") == ["r1n09", "r1n10", "r2n09", "r2n10", "login"]
    for endless in ("n[0-99999999999]", "n[0-9999][0-9999]"):
        with pytest.raises(ValueError, match="more than"):
            lists.expand(endless)


def test_without_the_flag_none_of_it_is_imported():
    code = "import sys, exporter.commands.serve, remediator.commands.plan; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert [name for name in modules if name.startswith(("exporter.pods.slurm", "remediator.guard"))] == []
