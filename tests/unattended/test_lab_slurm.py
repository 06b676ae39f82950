"""The guard, set up by its own command, beside Debian's Slurm under systemd. The tests share one host, in order."""

import re
import time

import pytest

from exporter.host import guard
from remediator.guard.installation import HEALTH_CHECK
from remediator.guard.slurm import PREFIX
from tests.gpu import standin
from tests.lab import slurm as lab_slurm
from tests.lab.host import Host
from tests.lab.process import wait_for
from tests.lab.slurm import OTHER, USER, Slurm
from tests.repair.rig import Rig, deb
from tests.unattended import lab

pytestmark = pytest.mark.lab

VERSIONS = ("535.1.1", "535.2.2")
TIMER = "nvidia-gpu-guard.timer"
HOLD_A_GPU = "exec 3</dev/nvidia0; until [ -e /tmp/finish-$SLURM_JOB_ID ]; do sleep 0.1; done"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    library = standin.build(tmp_path_factory.mktemp("nvml"))
    with Host(lab_slurm.root(), systemd=True, shares={"/opt/lab/driver": library.parent}) as host:
        rig = Rig(host)
        rig.publish_driver(VERSIONS[0])
        rig.publish(deb("dkms", "3", {}), deb(f"linux-headers-{rig.kernel}", "6", {}))  # its module is prebuilt
        assert "toolkit" not in rig.remediator("install", "--driver-only", "--yes")
        rig.publish_driver(VERSIONS[1])
        rig.shell("apt-get update; install --mode=4755 /bin/true /usr/bin/nvidia-modprobe")
        slurm = Slurm(host)
        lab.hurry(host)
        host.write("/etc/default/nvidia-gpu-exporter", "LD_LIBRARY_PATH=/opt/lab/driver\n")
        assert "--scheduler=slurm" in rig.remediator("setup", status=2)
        assert f"HealthCheckProgram={HEALTH_CHECK}" in rig.remediator("setup", "--scheduler=slurm")
        yield rig, slurm


@pytest.fixture
def rig(site):
    """The timer runs only in the tests that start it."""
    rig = site[0]
    rig.shell(f"systemctl stop {TIMER} nvidia-gpu-guard.service")
    rig.host.write(lab.POLICY, "version: 1\nattempts: 20\nretryAfter: 0s\n")
    yield rig
    print(lab.journal(rig.host)[-1500:], rig.remediator("history"))
    print(rig.shell("journalctl --unit=slurmd --unit=slurmctld --lines=30"))


@pytest.fixture
def slurm(site):
    return site[1]


def loaded(rig):
    return rig.host.read("/sys/module/nvidia/version").strip()


def upgrade(rig):
    """Install the other driver, as unattended-upgrades would. Return its version."""
    (other,) = set(VERSIONS) - {loaded(rig)}
    rig.shell(f"{rig.apt_install(other)} --allow-downgrades")
    return other


def finish(rig, slurm, job):
    rig.host.write(f"/tmp/finish-{job}", "")
    slurm.job_reaches(job, "COMPLETED")


def test_a_job_shows_up_against_the_right_gpu(rig, slurm):
    def shown(count):
        lines = re.findall(r"^nvidia_smi_gpu_allocation_info\{(.*)\} 1$", lab.scrape(rig.host), re.M)
        assert len(lines) == count, rig.shell("journalctl --unit=nvidia-gpu-exporter")
        return [dict(re.findall(r'(\w+)="([^"]*)"', line)) for line in lines] or True

    first = slurm.submit(HOLD_A_GPU, "--account=physics", "--array=7")  # an array's task has an id of its own
    slurm.job_reaches(first, "RUNNING")
    second = slurm.submit(HOLD_A_GPU, "--partition=spare", "--nodelist=gpu1")
    found = {labels["job_id"]: labels for labels in wait_for("both jobs", lambda: shown(2), timeout=30)}
    # slurmd's own word on the device behind each index, which is what it would confine the job to.
    files = re.findall(r"File=/dev/nvidia(\d)", rig.shell("slurmd -G 2>&1"))
    for job, account, partition in ((first, "physics", "train"), (second, "", "spare")):
        (index,) = re.findall(r"IDX:(\d)", rig.shell(f"scontrol --details show job {job}"))
        expected = {"uuid": standin.uuid(int(files[int(index)])), "user": USER, "account": account}
        assert (expected | {"partition": partition}).items() <= found[job].items()
        finish(rig, slurm, job)
    wait_for("the jobs to go", lambda: shown(0), timeout=30)
    assert "nvidia_smi_gpu_allocations_last_collect_success 1" in lab.scrape(rig.host)


def test_a_healthy_round_writes_nothing_and_runs_no_package_manager(rig):
    managers = [f"/usr/local/sbin/{name}" for name in ("apt", "apt-get", "apt-cache", "dpkg", "dpkg-query", "dkms")]
    rig.put(dict.fromkeys(managers, "#!/bin/sh\necho $0 >>/etc/ran\n"))
    before = lab.journal(rig.host)
    rig.shell("touch /tmp/before; systemctl start nvidia-gpu-guard.service")
    others = "-path /run/systemd -o -path /run/log -o -path /var/log/journal -o -path /var/lib/slurm"
    changed = rig.shell(f"find / /run /dev -xdev \\( {others} \\) -prune -o -cnewer /tmp/before -print")
    rig.host.run("rm", *managers)
    assert (changed, lab.journal(rig.host)) == ("", before)


def test_a_mismatch_under_a_job_drains_then_reloads_and_the_next_job_runs(rig, slurm):
    job = slurm.submit(HOLD_A_GPU)
    slurm.job_reaches(job, "RUNNING")
    old, new, boot = loaded(rig), upgrade(rig), rig.host.boot_id
    rig.shell(f"systemctl start {TIMER}")
    assert slurm.reaches("draining").startswith(f"{PREFIX} driver_version_mismatch")
    following = slurm.submit("nvidia-smi -L")
    lab.says(rig.host, "Waiting for the node's Slurm jobs")
    assert (loaded(rig), slurm.job_state(job), slurm.job_state(following)) == (old, "RUNNING", "PENDING")

    finish(rig, slurm, job)
    slurm.job_reaches(following, "COMPLETED")
    assert (loaded(rig), rig.host.boot_id, slurm.reaches("idle")) == (new, boot, "")
    assert "GPU 1: NVIDIA L4" in rig.host.read(f"/tmp/slurm-{following}.out")
    succeeded = 'nvidia_guard_repairs_total{outcome="succeeded"} 1'
    wait_for("the metric", lambda: succeeded in lab.scrape(rig.host), timeout=90)


def test_an_administrators_drain_and_the_budget_are_kept(rig, slurm):
    slurm.update("state=drain", "reason=new cables | on Monday")
    new = upgrade(rig)
    rig.host.run("env", "-i", HEALTH_CHECK)
    assert lab.one_round(rig.host)["reason"] == "Cordoned"
    assert (slurm.state(), loaded(rig) == new) == (("drained", "new cables | on Monday"), False)

    slurm.update("state=resume")
    slurm.update("state=drain", f"reason={PREFIX} gpu_missing.", node=OTHER)
    assert (lab.one_round(rig.host)["reason"], slurm.state()[1]) == ("Budget", "")
    slurm.update("state=drain", "reason=retired", node=OTHER)  # that takes no place in the budget

    rig.host.run("env", "-i", HEALTH_CHECK)
    assert slurm.state()[1].startswith(PREFIX)
    slurm.update("state=drain", "reason=mine now")
    rig.remediator("apply", "--yes")
    assert (lab.one_round(rig.host)["decision"], slurm.state()[1]) == ("nothing", "mine now")
    slurm.update("state=resume")


def test_the_health_check_drains_in_time_and_a_controller_that_is_away_changes_nothing(rig, slurm):
    old, new = loaded(rig), upgrade(rig)
    rig.shell(f"printf 'HealthCheckProgram={HEALTH_CHECK}\\nHealthCheckInterval=300\\n' >>/etc/slurm/slurm.conf")
    rig.shell("systemctl restart slurmctld")
    slurm.reaches("idle")
    rig.shell("systemctl restart slurmd")  # It runs the health check as it starts, and then not for five minutes.
    assert "`nvidia-gpu-remediator guard --dry-run` says" in slurm.reaches("drained")

    rig.shell("systemctl kill --signal=STOP slurmctld")
    started = time.monotonic()
    rig.host.run("timeout", "5", "env", "-i", HEALTH_CHECK)
    print(f"The health check took {time.monotonic() - started:.1f} s.")
    away = lab.one_round(rig.host)
    rig.shell("systemctl kill --signal=CONT slurmctld")
    assert (away["reason"], loaded(rig)) == ("SchedulerAway", old)
    assert slurm.state()[1].startswith(PREFIX)

    # This rmmod kills the round that runs it.
    rig.shell("cp /usr/local/sbin/rmmod /tmp/rmmod")
    killer = 'systemctl kill --signal=KILL nvidia-gpu-guard.service; mv /tmp/rmmod /usr/local/sbin; exec rmmod "$@"'
    rig.put({"/usr/local/sbin/rmmod": f"#!/bin/sh\n{killer}\n"})
    assert rig.host.run("systemctl", "start", "nvidia-gpu-guard.service", check=False).returncode
    assert slurm.state()[1].startswith(PREFIX)
    assert "unfinished, so nothing was removed" in rig.remediator("setup", "--remove", status=1)
    assert (lab.one_round(rig.host)["outcome"], loaded(rig), slurm.reaches("idle")) == ("succeeded", new, "")


def test_a_reboot_resumes_the_node_only_after_verification(rig, slurm):
    boot = rig.host.boot_id
    rig.xid(79)
    assert lab.one_round(rig.host)["reason"] == "NeedsApproval"
    assert "needs a person" in slurm.reaches("drained")

    # After the reboot, the GPUs do not answer until the test lets them.
    mute = f'#!/bin/sh\ngrep -q {boot} /proc/sys/kernel/random/boot_id && exec /usr/bin/nvidia-smi "$@"\n'
    rig.put({"/usr/local/sbin/nvidia-smi": mute})
    rig.host.write(lab.POLICY, "version: 1\nrepairs: {reboot: auto}\n")
    rig.shell(f"systemctl start {TIMER}")
    rig.host.wait_for_boot(after=boot)
    rebooted, job = rig.host.boot_id, slurm.submit("nvidia-smi -L")
    wait_for(
        "the repair to go on", lambda: "Wait until every GPU" in rig.shell("journalctl --boot -t nvidia-gpu-guard")
    )
    assert slurm.reaches("drained").startswith(PREFIX)
    assert slurm.job_state(job) == "PENDING"

    rig.shell("rm /usr/local/sbin/nvidia-smi")
    slurm.job_reaches(job, "COMPLETED")
    assert "Repaired and verified: gpu_missing, gpu_needs_reboot" in lab.journal(rig.host)
    assert (rig.host.boot_id, slurm.reaches("idle")) == (rebooted, "")


def test_a_wrong_saved_flag_shows_in_the_state(rig):
    rig.shell("cp /etc/default/nvidia-gpu-guard /tmp/flags; echo ARGS=--nope >/etc/default/nvidia-gpu-guard")
    said = rig.remediator("guard", status=2)
    rig.shell("mv /tmp/flags /etc/default/nvidia-gpu-guard")
    assert "--nope" in said and "BadPolicy" in rig.host.read(guard.PATH)


def test_setup_removes_what_it_wrote_and_nothing_else(rig):
    edited = "/etc/systemd/system/nvidia-gpu-exporter.socket"
    rig.shell(f"sed -i 1d {edited}")
    assert f"KEPT     {edited}" in rig.remediator("setup", "--remove")
    left = rig.shell("find /etc/systemd/system /usr/local/sbin -name 'nvidia-gpu-*' ! -type d")
    assert sorted(left.split()) == [edited, "/etc/systemd/system/sockets.target.wants/nvidia-gpu-exporter.socket"]
    assert "No unit was left" in rig.remediator("setup", "--remove")
