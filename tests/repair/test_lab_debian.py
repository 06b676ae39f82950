"""Repairs against real apt, dpkg, DKMS and systemd, driven as an operator would."""

import json

import pytest

from tests.lab.host import Host
from tests.lab.process import wait_for
from tests.repair import roots
from tests.repair.rig import H100, HOLDER_UNIT, LIB, SOURCES_FILE, Rig, deb, library

pytestmark = pytest.mark.lab

OLD, NEW = "535.100.01", "535.200.02"
PERSISTENCED = "nvidia-persistenced.service"
# The command line has no flag for its deadlines, and these tests cannot wait for the real ones.
IMPATIENT = """
import sys
from exporter.host.gather import Settings
from remediator.execute.engine import Engine
from remediator.execute.job import StepTimeouts
engine = Engine(Settings(), patience=StepTimeouts(lock=1, index=float(sys.argv[1]), holders=0))
plan = engine.plan()
engine.start((), plan.hash, "drain")
print(engine.advance().message)
"""


@pytest.fixture
def host():
    with Host(roots.bookworm(), systemd=True) as host:
        yield host


@pytest.fixture
def rig(host):
    """A healthy node, with no container runtime to get in the way."""
    host.run("rm", "-r", "/usr/bin/containerd", "/etc/containerd")
    rig = Rig(host)
    rig.provision(OLD)
    return rig


def installed(host, package):
    return host.run("dpkg-query", "--show", "--showformat=${Version} ${db:Status-Abbrev}", package).stdout.strip()


def start_persistenced(rig):
    rig.put({f"/etc/systemd/system/{PERSISTENCED}": HOLDER_UNIT})
    rig.host.run("systemctl", "enable", "--now", PERSISTENCED)
    return invocation(rig.host)


def invocation(host):
    host.run("systemctl", "is-active", PERSISTENCED)
    return host.run("systemctl", "show", "--property=InvocationID", PERSISTENCED).stdout


def test_install_reboots_past_nouveau_resumes_and_then_does_nothing(host):
    rig = Rig(host, nouveau=True)
    rig.publish_driver(OLD, dkms=True)
    rig.publish_toolkit("1.17.8")
    boot = host.boot_id

    assert "The rest needs a reboot" in rig.remediator("install", "--yes", "--sources", SOURCES_FILE, status=3)
    assert host.boot_id == boot
    host.run("nvidia-gpu-remediator", "apply", "--yes", "--reboot", check=False)
    host.wait_for_boot(after=boot)

    assert "succeeded" in rig.finished(), rig.remediator("history", "1")
    assert f"nvidia/{OLD}, {rig.kernel}, x86_64: installed" in host.run("dkms", "status").stdout
    assert "nvidia-container-runtime" in host.run("containerd", "config", "dump").stdout
    assert "GPU 1: NVIDIA L4" in rig.remediator("verify")
    assert "remediator" not in rig.shell("ls -R /etc/systemd/system")

    for program in ("apt-get", "apt-cache", "dpkg", "dpkg-query", "dkms", "systemd-run"):
        host.write(f"/usr/local/sbin/{program}", "#!/bin/sh\ntouch /ran\nexit 1\n", mode=0o755)
    host.run("touch", "/stamp")
    assert rig.remediator("apply", "--yes") == "Nothing to do.\n"
    assert rig.remediator("install", "--yes").startswith("Nothing to do.\n")
    assert not host.exists("/ran")
    assert rig.shell("find /etc /usr /var/lib/nvidia-gpu-remediator -newer /stamp") == ""

    rig.shell("rm /usr/local/sbin/apt-* /usr/local/sbin/dpkg* /usr/local/sbin/dkms /usr/local/sbin/systemd-run")
    host.run("rm", f"/lib/modules/{rig.kernel}/updates/dkms/nvidia.ko")
    assert "Repaired and verified" in rig.remediator("apply", "--yes")
    assert host.run("modinfo", "-k", rig.kernel, "-F", "version", "nvidia").stdout == f"{OLD}\n"


def test_reinstall_keeps_the_version_and_the_hold(host, rig):
    rig.publish_driver(NEW)
    host.run("apt-mark", "hold", "libcuda1")
    host.run("rm", f"{LIB}/libcuda.so.{OLD}")

    assert "Nothing was changed" in rig.remediator("apply", input="n\n", status=1)
    rig.remediator("apply", input="y\n")

    assert host.exists(f"{LIB}/libcuda.so.{OLD}")
    assert installed(host, "libcuda1") == f"{OLD}-1 hi"


def test_an_upgraded_driver_is_reloaded_and_a_gpu_reset(host, rig):
    before = start_persistenced(rig)
    rig.publish_driver(NEW)
    rig.shell(f"apt-get update; apt-get install --yes libcuda1={NEW}-1 libnvidia-ml1={NEW}-1")  # but not the module

    assert f"stopped {PERSISTENCED}" in rig.remediator("apply", "--yes")

    assert host.read("/sys/module/nvidia/version") == f"{NEW}\n"
    assert NEW in host.read("/etc/cdi/nvidia.yaml")
    assert invocation(host) != before

    rig.xid(119)
    rig.remediator("apply", "gpu_needs_reset", "--yes")

    assert host.read("/var/lib/rig/resets") == "--gpu-reset -i 0000:3b:00.0\n"
    assert invocation(host)
    assert rig.remediator("plan") == "Nothing to do.\n"


def test_a_scrape_does_not_bring_the_exporter_back_during_a_reset(host, rig):
    units = ("nvidia-gpu-exporter.socket", "nvidia-gpu-exporter.service")
    texts = ("[Socket]\nListenStream=127.0.0.1:9835\n", HOLDER_UNIT)
    rig.put({f"/etc/systemd/system/{unit}": text for unit, text in zip(units, texts, strict=True)})
    host.run("systemctl", "start", units[0])
    host.run("systemd-run", "bash", "-c", "while sleep 0.02; do (: </dev/tcp/127.0.0.1/9835); done")
    wait_for("a scrape", lambda: host.run("systemctl", "is-active", units[1]))
    rig.xid(119)

    rig.remediator("apply", "--yes")

    assert host.run("systemctl", "is-active", *units).stdout == "active\nactive\n"


def test_a_holder_is_named_and_a_failed_reset_escalates_to_a_reboot(host, rig):
    before = start_persistenced(rig)
    rig.xid(119)
    host.run("systemd-run", "--unit=training", "sh", "-c", "exec sleep 600 </dev/nvidia0")

    assert "in use by sleep (pid" in host.run("python", "-c", IMPATIENT, "60").stdout
    assert invocation(host) == before
    assert json.loads(rig.remediator("plan", "--json"))["disruption"] == "reboot"
    host.run("systemctl", "stop", "training")
    assert json.loads(rig.remediator("plan", "--json"))["disruption"] == "drain"

    host.run("touch", "/var/lib/rig/reset-fails")
    assert "run this again with --reboot" in rig.remediator("apply", "--yes", status=1)
    assert invocation(host) != before
    boot = host.boot_id
    host.run("nvidia-gpu-remediator", "apply", "--yes", "--reboot", check=False)
    host.wait_for_boot(after=boot)

    assert [line.split()[2] for line in rig.finished().splitlines()[1:]] == ["failed", "failed", "succeeded"]


def test_fabric_manager_is_retrofitted_at_the_drivers_version(host):
    rig = Rig(host, device=H100, switches=True)
    rig.provision(OLD)
    files = {
        "/usr/bin/nv-fabricmanager": "#!/bin/sh\n",
        "/lib/systemd/system/nvidia-fabricmanager.service": HOLDER_UNIT,
    }
    rig.publish(deb("nvidia-fabricmanager-535", NEW, files))

    said = rig.remediator("apply", "fabric_manager_missing", "--yes", status=1)
    assert f"No repository offers nvidia-fabricmanager-535 {OLD}" in said

    rig.publish(deb("nvidia-fabricmanager-535", OLD, files, Conflicts="nvidia-smi"))
    assert "would remove nvidia-smi" in rig.remediator("apply", "fabric_manager_missing", "--yes", status=1)

    rig.publish(deb("nvidia-fabricmanager-535", OLD, files))
    rig.remediator("apply", "fabric_manager_missing", "--yes")
    assert installed(host, "nvidia-fabricmanager-535") == f"{OLD}-1 ii"
    assert rig.shell("systemctl is-active nvidia-fabricmanager; systemctl is-enabled nvidia-fabricmanager").split() == [
        "active",
        "enabled",
    ]


def test_dpkg_outlives_a_killed_run_which_the_next_finishes(host, rig, tmp_path):
    slow = {"./postinst": "#!/bin/sh\ntouch /configuring\nwhile [ ! -e /go ]; do sleep 0.1; done\n"}
    rig.publish(deb("libcuda1", OLD, library("libcuda", OLD), slow))
    host.run("rm", f"{LIB}/libcuda.so.{OLD}")
    host.run("systemd-run", "--unit=operator", host.run("which", "nvidia-gpu-remediator").stdout.strip(), "apply", "-y")
    wait_for("dpkg to be at work", lambda: host.exists("/configuring"))

    assert "Another repair is at work" in rig.remediator("apply", "--yes", status=1)
    host.run("systemctl", "kill", "--signal=KILL", "operator")  # its whole cgroup, as when a pod dies
    host.run("systemd-run", "--on-active=1.5", "--timer-property=AccuracySec=0.1", "touch", "/go")

    assert "Repair 1 is unfinished" in rig.remediator("apply", "--yes")
    assert installed(host, "libcuda1") == f"{OLD}-1 ii"


def test_what_stands_in_the_way_ends_in_a_clear_error(host, rig):
    host.run("rm", f"{LIB}/libcuda.so.{OLD}")

    lock = "import fcntl, time; f = open('/var/lib/apt/lists/lock', 'w'); fcntl.lockf(f, 2); time.sleep(600)"
    host.run("systemd-run", "--unit=locker", host.run("which", "python").stdout.strip(), "-c", lock)
    wait_for("the lock", lambda: host.run("apt-get", "update", check=False).returncode)
    said = host.run("python", "-c", IMPATIENT, "60").stdout
    assert "Another process still holds apt's lock after 1 s" in said
    assert "It is held by process" in said
    host.run("systemctl", "stop", "locker")

    host.write("/etc/apt/apt.conf.d/hang", 'APT::Update::Pre-Invoke { "sleep 600"; };\n')
    assert "update` did not end in 1 s, and was stopped" in host.run("python", "-c", IMPATIENT, "1").stdout
    assert "sleep\x00600" not in rig.shell("cat /proc/[0-9]*/cmdline || true")
    host.run("rm", "/etc/apt/apt.conf.d/hang")

    rig.shell("cp /etc/apt/sources.list /good; sed -i 's,copy:/srv,http://127.0.0.1:9,' /etc/apt/sources.list")
    host.write("/etc/apt/apt.conf.d/zz-direct", 'Acquire::Retries "0";\nAcquire::http::Proxy "DIRECT";\n')
    said = rig.remediator("apply", "--yes", status=1)
    assert f"No repository offers libcuda1 {OLD}" in said
    assert "Failed to fetch http://127.0.0.1:9" in said
    rig.shell("cp /good /etc/apt/sources.list")

    state = "/var/lib/nvidia-gpu-remediator"
    rig.shell(f"mount -t tmpfs -o size=64k full {state}; cat /dev/zero >{state}/filler || true")
    said = rig.remediator("apply", "--yes", status=1)
    assert "No space left on device. The file is as it was. Free some space" in said
    host.run("umount", state)

    rig.publish(deb("broken", "1.0", {}, {"./postinst": "#!/bin/sh\nexit 1\n"}))
    rig.shell("apt-get update; apt-get install --yes broken || true")
    assert "unfinished: broken (half-configured)" in rig.remediator("apply", "--yes", status=1)
    host.run("dpkg", "--purge", "broken")

    assert "Repaired and verified" in rig.remediator("apply", "--yes")
