"""Debian's Slurm in a booted `Host`: its controller, and the node `gpu1`. The node `gpu2` exists only on paper."""

from tests.lab.process import run, wait_for
from tests.lab.roots import SYSTEMD, debian_root
from tests.lab.tools import tool

NODE, OTHER, USER = "gpu1", "gpu2", "user1"
MINORS = (2, 5)  # of the devices that Slurm has, and calls 0 and 1

_CONFIG = f"""\
ClusterName=lab
SlurmctldHost=lab-host(127.0.0.1)
SlurmUser=slurm
StateSaveLocation=/var/lib/slurm/slurmctld
SlurmdSpoolDir=/var/lib/slurm/slurmd
SlurmctldPidFile=/run/slurmctld.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0
MessageTimeout=2
SlurmdTimeout=0
GresTypes=gpu
RebootProgram=/usr/local/sbin/lab-reboot
ResumeTimeout=600
NodeName={NODE} NodeHostname=lab-host NodeAddr=127.0.0.1 CPUs=4 Gres=gpu:2
NodeName={OTHER} NodeAddr=127.0.0.2 Port=1 CPUs=4 Gres=gpu:2
PartitionName=train Nodes={NODE} Default=YES
PartitionName=spare Nodes={NODE},{OTHER}
"""
# The kernel's uptime goes on through a lab host's reboot, so slurmd has to be told of it.
_REBOOT = "#!/bin/sh\necho SLURMD_OPTIONS=-b >/etc/default/slurmd\nexec /bin/systemctl reboot\n"
_DEVICES = [f"/dev/nvidia{minor}" for minor in MINORS]


def root():
    return debian_root(*SYSTEMD, "slurmctld", "slurmd", "slurm-client", "munge")


class Slurm:
    def __init__(self, host):
        self.host = host
        with host.network():  # Slurm resolves no address at all on a machine that has only 127.0.0.1
            run(tool("ip"), "address", "add", "127.0.0.2/8", "dev", "lo")
        host.write("/etc/slurm/slurm.conf", _CONFIG)
        host.write("/etc/slurm/gres.conf", "".join(f"NodeName=gpu[1-2] Name=gpu File={file}\n" for file in _DEVICES))
        host.write("/etc/slurm/cgroup.conf", "CgroupPlugin=cgroup/v1\n")  # unused; that of v2 refuses hybrid cgroups
        host.write("/usr/local/sbin/lab-reboot", _REBOOT, mode=0o755)
        devices = f"[Service]\nExecStartPre=touch {' '.join(_DEVICES)}\n"
        host.write("/etc/systemd/system/slurmd.service.d/devices.conf", devices)
        host.run("useradd", USER)
        host.run("systemctl", "daemon-reload")
        host.run("systemctl", "restart", "munge", "slurmctld", "slurmd")
        self.reaches("idle")

    def state(self, node=NODE):
        """Its state in one word, and its reason."""
        shown = self.host.run("sinfo", "-h", "-N", "-p", "spare", "-n", node, "-o", "%T|%E").stdout.strip()
        state, _, reason = shown.partition("|")
        return state, "" if reason == "none" else reason

    def reaches(self, wanted):
        def probe():
            found = self.state()
            assert found[0] == wanted, found
            return found

        return wait_for(f"the node to be {wanted}", probe, timeout=40)[1]

    def update(self, *words, node=NODE):
        self.host.run("scontrol", "update", f"nodename={node}", *words)

    def submit(self, script, *flags):
        argv = ["sbatch", "--parsable", "--chdir=/tmp", "--gres=gpu:1", *flags, f"--wrap={script}"]
        return self.host.run("runuser", "-u", USER, "--", *argv).stdout.strip()

    def job_state(self, job):
        return self.host.run("squeue", "-h", "--states=all", "-j", job, "-o", "%T").stdout.strip()

    def job_reaches(self, job, wanted):
        wait_for(f"job {job} to be {wanted}", lambda: self.job_state(job) == wanted, timeout=60)
