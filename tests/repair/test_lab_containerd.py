"""The nvidia handler against real containerd 1.6 and 1.7 under real systemd, and a stand-in for K3s."""

import re
import sys
import tomllib

import pytest

from tests.host.node import case
from tests.lab.cache import PROJECT
from tests.lab.host import Host
from tests.lab.process import wait_for
from tests.repair import roots
from tests.repair.faults import BARE, CONFIG
from tests.repair.rig import Rig, toolkit_files

pytestmark = pytest.mark.lab

CRI = 'plugins."io.containerd.grpc.v1.cri"'
SETTINGS = f"""\
# Our registry's own pause image.
version = 2

[{CRI}]
  sandbox_image = "registry.example/pause:1"  # pinned
[{CRI}.containerd]
  snapshotter = "native"
"""
RUNC = f"""\
[{CRI}.containerd.runtimes.runc]
  runtime_type = "io.containerd.runc.v2"
[{CRI}.containerd.runtimes.runc.options]
  SystemdCgroup = true
"""
# An edit that is valid TOML, that `containerd config dump` accepts, and that kills the CRI plugin.
POISON = """
import os, signal, sys
from exporter.host.gather import Settings
from remediator.execute import engine, job, services
from remediator.plan.runtimes import handler

honest = handler.tables
default = {("plugins", handler.plugin(2), "containerd"): {"default_runtime_name": "absent"}}
handler.tables = lambda *args, **options: honest(*args, **options) | default
if sys.argv[1] == "die":
    services._MARGIN = 0
    services._await = lambda *args: os.kill(os.getpid(), signal.SIGKILL)
if sys.argv[1] == "pin":  # nothing can be renamed over a mount point
    wait = services._await

    def pin_then_wait(*args):
        os.system("f=/etc/containerd/config.toml; mountpoint -q $f || mount --bind $f $f")
        return wait(*args)

    services._await = pin_then_wait
repairer = engine.Engine(Settings(), patience=job.StepTimeouts(containerd=4 if sys.argv[1] == "die" else 60))
plan = repairer.plan(["containerd_runtime_missing"])
repairer.start(plan.checks, plan.hash, "runtime_restart")
print(repairer.advance().message)
"""
AGENT = """
from pathlib import Path
from exporter.host.gather import Settings
from remediator.execute.engine import Engine

engine = Engine(Settings(Path("/host")), unattended=True)
assert engine.machine.enter[0] == "nsenter"
plan = engine.plan(["containerd_runtime_missing", "cdi_stale"])
engine.start(plan.checks, plan.hash, "runtime_restart", "incident/1")
print(engine.advance().message)
"""


@pytest.fixture(params=["bookworm", "trixie"])
def rig(request):
    with Host(getattr(roots, request.param)(), systemd=True) as host:
        release = {"bookworm": " 1.6.", "trixie": " 1.7."}[request.param]
        assert release in host.run("containerd", "--version").stdout
        rig = Rig(host)
        rig.put(toolkit_files())
        yield rig


def run_on(rig, files):
    rig.shell("rm -rf /etc/containerd/*")
    rig.put(files)
    rig.shell("systemctl reset-failed containerd; systemctl restart containerd")
    assert cri(rig) == "ok"


def cri(rig):
    listing = rig.host.run("ctr", "plugins", "ls", check=False).stdout
    return next((line.split()[-1] for line in listing.splitlines() if " cri " in line), "down")


def effective(rig):
    return tomllib.loads(rig.host.run("containerd", "config", "dump").stdout)["plugins"]["io.containerd.grpc.v1.cri"]


def test_the_handler_is_added_and_no_setting_is_lost(rig):
    imported = "/etc/containerd/conf.d/site.toml"
    layouts = [
        ({CONFIG: SETTINGS + RUNC}, CONFIG),
        ({CONFIG: SETTINGS}, CONFIG),  # runc is implied
        ({CONFIG: f'version = 2\nimports = ["{imported}"]\n', imported: SETTINGS + RUNC}, imported),
        ({CONFIG: '[plugins.cri.containerd]\n  snapshotter = "native"\n'}, CONFIG),  # version 1
    ]
    for files, edited in layouts:
        run_on(rig, files)
        rig.host.run("chmod", "640", edited)
        before = effective(rig)

        rig.remediator("apply", "containerd_runtime_missing", "--yes")

        after = effective(rig)
        assert cri(rig) == "ok"
        assert rig.host.read(edited).startswith(files[edited])
        assert (
            rig.shell(f"stat -c %a {edited} $(ls -d /var/lib/*remediator/backups/* | tail -1){edited}") == "640\n640\n"
        )
        old, new = before["containerd"].pop("runtimes"), after["containerd"].pop("runtimes")
        assert after == before
        assert new["nvidia"]["options"]["BinaryName"] == "/usr/bin/nvidia-container-runtime"
        cgroups = [
            runtime["options"].get("SystemdCgroup", False) for runtime in (old["runc"], new["runc"], new["nvidia"])
        ]
        assert len(set(cgroups)) == 1
        assert rig.shell("find /etc/containerd /etc/systemd -name '*~' -o -name '*remediator*'") == ""


def test_a_config_that_kills_cri_is_rolled_back(rig):
    run_on(rig, {CONFIG: SETTINGS + RUNC})

    said = rig.host.run("python", "-c", POISON, "live").stdout

    assert "its CRI plugin is not up. The change was rolled back, and it is up again." in said
    assert "no corresponding runtime configured" in said  # from the journal
    assert (rig.host.read(CONFIG), cri(rig)) == (SETTINGS + RUNC, "ok")


def test_someone_elses_config_that_kills_cri_is_named_and_corrected(rig):
    run_on(rig, {CONFIG: SETTINGS + RUNC})
    binary = 'BinaryName = "/usr/bin/nvidia-container-runtime"\n'
    rig.put({CONFIG: SETTINGS + RUNC.replace("runtimes.runc", "runtimes.nvidia") + binary})
    rig.host.run("touch", CONFIG)
    assert "CRI plugin cannot start" in rig.remediator("verify", "containerd_runtime_missing", status=1)
    assert "Nothing" in rig.remediator("apply", "containerd_restart_pending", "--yes")
    assert cri(rig) == "ok"

    rig.shell("systemctl reset-failed containerd; systemctl restart containerd")
    assert cri(rig) == "error"
    assert "its CRI plugin is dead" in rig.remediator("verify", "containerd_down", status=1)

    rig.remediator("apply", "containerd_down", "containerd_runtime_missing", "--yes")
    assert cri(rig) == "ok"
    assert effective(rig)["containerd"]["runtimes"].keys() == {"runc", "nvidia"}


def test_a_rollback_whose_mv_fails_says_so_and_its_advice_works():
    with Host(roots.bookworm(), systemd=True) as host:
        rig = Rig(host)
        rig.put(toolkit_files())
        run_on(rig, {CONFIG: SETTINGS + RUNC})

        said = host.run("python", "-c", POISON, "pin").stdout

        assert "The rollback did not work, and containerd runs, but its CRI plugin is not up" in said
        assert ("rolled back" in said, cri(rig)) == (False, "error")
        advice = next(line for line in said.splitlines() if f"{CONFIG} is not as it was" in line)
        rig.shell("; ".join(re.findall("`(.*?)`", advice)))
        assert (host.read(CONFIG), cri(rig)) == (SETTINGS + RUNC, "ok")


def test_the_host_rolls_back_by_itself_when_the_repair_dies(rig):
    run_on(rig, {CONFIG: SETTINGS + RUNC})

    rig.host.run("python", "-c", POISON, "die", check=False)

    wait_for("CRI to die", lambda: cri(rig) == "error")
    wait_for("the timer", lambda: cri(rig) == "ok")
    assert rig.host.read(CONFIG) == SETTINGS + RUNC
    said = rig.remediator("apply", "containerd_runtime_missing", "--yes")
    assert "the host's timer undid" in said
    assert "Repaired and verified: containerd_runtime_missing" in said


def test_the_rollback_outlasts_a_reboot():
    with Host(roots.bookworm(), systemd=True) as host:
        rig = Rig(host)
        rig.put(toolkit_files())
        run_on(rig, {CONFIG: SETTINGS + RUNC})
        host.run("python", "-c", POISON, "die", check=False)
        host.run("systemctl", "stop", "nvidia-gpu-remediator-undo.timer")

        host.reboot()

        wait_for("the timer", lambda: host.read(CONFIG) == SETTINGS + RUNC and cri(rig) == "ok")


def test_the_engine_reaches_the_host_from_a_root_of_its_own():
    with Host(roots.bookworm(), systemd=True) as host:
        rig = Rig(host)
        rig.provision("535.100.01")
        run_on(rig, {CONFIG: SETTINGS + RUNC})
        rig.shell("sed -i s/100.01/99.01/ /etc/cdi/nvidia.yaml")
        shared = " ".join({"/usr", "/proc", "/dev", str(PROJECT), sys.prefix, sys.base_prefix})
        pod = f"""
            test -f /proc/1/root/run/lab/state  # PID 1 is the lab's own
            mkdir -p /run/pod; mount -t tmpfs pod /run/pod; mount --make-unbindable /run/pod
            for path in {shared}; do mkdir -p /run/pod$path; mount --rbind $path /run/pod$path; done
            mkdir /run/pod/host; mount --rbind / /run/pod/host; cp -a /bin /lib /lib64 /run/pod
            exec chroot /run/pod python -c "$0"
        """

        said = host.run("unshare", "--mount", "sh", "-ec", pod, AGENT).stdout

        assert said == "Repaired and verified: cdi_stale, containerd_runtime_missing.\n"
        assert "nvidia" in effective(rig)["containerd"]["runtimes"]


def test_k3s_is_healed_from_every_state_but_stopped():
    directory = "/var/lib/rancher/k3s/agent/etc/containerd"
    k3s = f"""#!/bin/sh
        [ "$1" != --version ] || exec echo k3s version v1.31.4+k3s1
        [ "$1" = render ] || exec sleep infinity
        cd {directory}
        echo started >>/starts
        cp /base.toml config.toml
        [ ! -e config.toml.tmpl ] || {{ cp config.toml.tmpl config.toml; sh /bare; }}
    """
    unit = "[Service]\nExecStartPre=/usr/local/bin/k3s render\nExecStart=/usr/local/bin/k3s\n"
    with Host(roots.bookworm(), systemd=True) as host:
        rig = Rig(host)
        rig.shell("systemctl stop containerd")
        files = {"/usr/local/bin/k3s": k3s, "/etc/systemd/system/k3s.service": unit}
        rig.put({**toolkit_files(), **files, "/base.toml": case("containerd/k3s-v3-ok.toml")})
        for state, on_bare in {"active": "", "activating": "sleep 600", "failed": "exit 1", "inactive": ""}.items():
            rig.put({f"{directory}/config.toml.tmpl": BARE, "/bare": on_bare})
            host.run("systemctl", "restart", "--no-block", "k3s")
            wait_for("the bare config", lambda: host.read(f"{directory}/config.toml") == BARE)
            if state == "inactive":
                host.run("systemctl", "stop", "k3s")
            wait_for(state, lambda state=state: rig.shell("systemctl is-active k3s || true") == f"{state}\n")
            host.write("/starts", "")

            rig.remediator("apply", "containerd_template_bare", "--yes")

            assert not host.exists(f"{directory}/config.toml.tmpl")
            assert host.read("/starts") == ("" if state == "inactive" else "started\n")

        rig.put({"/usr/local/bin/k3s": "#!/bin/sh\nseq 60\nexit 1\n"})
        host.run("systemctl", "start", "k3s", check=False)
        said = rig.remediator("apply", "containerd_template_bare", "--yes", status=1)
        assert "After its restart, k3s.service failed." in said
        assert len(said.partition("The end of its journal:\n")[2].splitlines()) == 50
