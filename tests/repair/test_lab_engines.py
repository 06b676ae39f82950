"""Debian 13's real Docker and Podman under real systemd. Each repair ends in a real container that sees the GPUs.

Every test runs with a stand-in toolkit, and as a `slow` test with NVIDIA's real one. nvidia-container-cli, which the
real hook calls, is a stand-in in both.
"""

import json

import pytest

from tests.lab import real_toolkit
from tests.lab.host import Host
from tests.lab.process import wait_for
from tests.lab.real_toolkit import IMAGE, STAND_INS, TOOLKIT, sees_gpus
from tests.lab.roots import SYSTEMD, debian_root
from tests.repair.rig import SOURCES_FILE, deb

DAEMON_JSON = "/etc/docker/daemon.json"
HOOK_FILE = "/usr/share/containers/oci/hooks.d/oci-nvidia-hook.json"
PASSWORD = "hunter2-of-the-proxy"
SITE = {"log-opts": {"max-size": "10m"}, "proxies": {"http-proxy": f"http://builds:{PASSWORD}@proxy.example:3128"}}
ALL, CDI = "--env=NVIDIA_VISIBLE_DEVICES=all", "--device=nvidia.com/gpu=all"
INSTALL = ("install", "--yes", f"--sources={SOURCES_FILE}")
# Asks as the serving process does, with one Root for all its passes, and far more often.
KEEPS_LOOKING = """
import time
from exporter.host import docker_api, gather
from exporter.host.root import Root

docker_api._KEEP_SECONDS = 0
root = Root("/")
while True:
    print(type(gather.gather(root, gather.Settings(), None).engines.docker.daemon).__name__, flush=True)
    time.sleep(0.2)
"""


def offer_the_toolkit(rig):
    """Give the host a mirror of NVIDIA's repository, and no other source of packages."""
    files = real_toolkit.toolkit_files() | {"/usr/bin/nvidia-container-cli": cli()}
    name, stanza, data = deb("nvidia-container-toolkit", TOOLKIT, files)
    rig.shell("rm -rf /var/lib/apt/lists/* /etc/apt/sources.list.d/*")
    rig.put(
        {
            f"/srv/toolkit/{name}": data,
            "/srv/toolkit/Packages": stanza,
            "/etc/apt/sources.list": "deb [trusted=yes] file:///srv/toolkit /\n",
            SOURCES_FILE: "version: 1\nmirrors:\n  https://nvidia.github.io/libnvidia-container: file:///srv/toolkit\n",
        }
    )


def cli():
    return (STAND_INS / "nvidia-container-cli").read_text()


def verdicts(rig):
    """Return doctor's verdicts on the engines that fail, warn or are unknown."""
    said = rig.host.run("nvidia-gpu-exporter", "doctor", "--json", check=False).stdout
    assert PASSWORD not in said
    ours = [check for check in json.loads(said)["checks"] if check["name"].startswith(("docker", "podman", "oci"))]
    return {
        check["name"]: check["summary"] for check in ours if check["status"] in ("fail", "unknown") or check["warning"]
    }


def start_a_job(rig):
    rig.as_service("docker", "run", "--detach", "--name=job", "--network=none", "--stop-timeout=3", IMAGE)
    assert job_runs(rig)


def job_runs(rig):
    return rig.shell("docker inspect --format '{{.State.Running}}' job") == "true\n"


def state(rig):
    return rig.shell("systemctl is-active docker.service || true").strip()


def test_install_on_docker_ends_with_a_container_that_gets_its_gpus(toolkit):
    with real_toolkit.running("docker", toolkit=False) as rig:
        offer_the_toolkit(rig)
        assert "could not select device driver" in rig.docker("--gpus=all").stderr

        assert "Restart Docker, which stops all its containers" in rig.remediator(*INSTALL)

        assert sees_gpus(rig.docker("--gpus=all"))
        assert not rig.host.exists("/etc/kubernetes")
        assert not rig.host.exists(DAEMON_JSON)

        # An upgrade of the toolkit needs no restart.
        rig.shell("sleep 1; apt-get install --yes --reinstall nvidia-container-toolkit")
        assert verdicts(rig) == {}

        # A daemon that started without it does, and live-restore keeps the containers through that.
        rig.put({DAEMON_JSON: json.dumps(SITE | {"live-restore": True})})
        rig.shell("dpkg --remove nvidia-container-toolkit; systemctl restart docker; sleep 1")
        rig.shell("apt-get install --yes nvidia-container-toolkit")
        start_a_job(rig)
        assert "could not select device driver" in rig.docker("--gpus=all").stderr
        assert "started before the toolkit" in verdicts(rig)["docker_restart_pending"]

        assert "live-restore keeps" in rig.remediator("apply", "docker_restart_pending", "--yes")

        assert job_runs(rig)
        assert sees_gpus(rig.docker("--gpus=all"))


def test_the_runtime_is_corrected_by_a_reload_and_a_stopped_docker_is_not_woken(toolkit, tmp_path):
    with real_toolkit.running("docker") as rig:
        gone = {"runtimes": {"nvidia": {"path": "/usr/local/bin/nvidia-container-runtime"}}}
        rig.put({"/usr/bin/nvidia-container-cli": cli(), DAEMON_JSON: json.dumps(SITE | gone)})
        rig.shell("sleep 1; systemctl restart docker")
        start_a_job(rig)
        assert not sees_gpus(rig.docker("--runtime=nvidia", ALL))
        assert "which is not there" in verdicts(rig)["docker_config_broken"]

        said = rig.remediator("apply", "docker_config_broken", "--yes")

        assert PASSWORD not in said + rig.remediator("history")
        assert json.loads(rig.host.read(DAEMON_JSON)).items() > SITE.items()
        assert job_runs(rig)
        assert sees_gpus(rig.docker("--runtime=nvidia", ALL))

        # dockerd refuses a setting that we do not know, so the edit is taken back.
        unknown = json.dumps(SITE | gone | {"no-such-setting": PASSWORD})
        rig.put({DAEMON_JSON: unknown})
        said = rig.remediator("apply", "docker_config_broken", "--yes", status=1)
        assert "Docker does not accept its config" in said
        assert PASSWORD not in said
        assert (rig.host.read(DAEMON_JSON), job_runs(rig)) == (unknown, True)

        # The job ignores SIGTERM, so Docker takes seconds to stop, with its socket still listening.
        log = tmp_path / "looking"
        with rig.host.serving("python", "-c", KEEPS_LOOKING, log=log):
            wait_for("an answer", lambda: "DockerDaemon" in log.read_text())
            rig.shell("systemctl stop docker.service")
            wait_for("a look at the stopped daemon", lambda: "NoneType" in log.read_text())
        rig.put({DAEMON_JSON: json.dumps(SITE | {"default-runtime": "nvidia"})})
        assert list(verdicts(rig)) == ["docker_config_broken"]
        assert state(rig) == "inactive"

        rig.shell("systemctl start docker || true")
        wait_for("systemd to give up", lambda: state(rig) == "failed")
        assert "its default runtime is nvidia" in verdicts(rig)["docker_down"]

        rig.remediator("apply", "docker_config_broken", "docker_down", "--yes")

        assert sees_gpus(rig.docker(ALL))
        assert verdicts(rig) == {}


def test_podman_gets_a_spec_and_loses_a_hook_that_stops_every_container(toolkit):
    with real_toolkit.running("podman", toolkit=False) as rig:
        offer_the_toolkit(rig)
        rig.remediator(*INSTALL, "--runtime=podman")
        assert sees_gpus(rig.podman(CDI))
        assert not rig.host.exists("/etc/kubernetes")

        rig.shell("rm -f /etc/cdi/* /run/cdi/*")
        assert "unresolvable CDI devices" in rig.podman(CDI).stderr
        rig.remediator("apply", "podman_cdi_unusable", "--yes")
        assert sees_gpus(rig.podman(CDI))

        # Podman passes over a hook whose program is gone, but not over a damaged file.
        hook = {"version": "1.0.0", "hook": {"path": "/usr/bin/gone"}, "when": {"always": True}, "stages": ["prestart"]}
        rig.put({HOOK_FILE: json.dumps(hook)})
        assert sees_gpus(rig.podman(CDI))
        rig.put({HOOK_FILE: json.dumps(hook)[:-1]})
        assert not sees_gpus(rig.podman(CDI))
        rig.remediator("apply", "oci_hook_broken", "--yes")
        assert sees_gpus(rig.podman(CDI))


@pytest.mark.slow
def test_debian_12s_podman_gets_a_spec_that_it_can_read():
    shares = {real_toolkit.REAL: real_toolkit.folder()}
    with Host(debian_root(*SYSTEMD, "podman", "runc"), systemd=True, containers=True, shares=shares) as host:
        rig = real_toolkit.RealToolkit(host)
        rig.install_toolkit()
        rig.install_refresh_units()
        rig.as_service("podman", "load", f"--input={real_toolkit.IMAGE_FILE}")
        # The toolkit writes additionalGids for a device that only its group may use.
        rig.shell("chgrp video /dev/nvidia0; chmod 660 /dev/nvidia0; systemctl enable --now nvidia-cdi-refresh")
        assert "unresolvable CDI devices" in rig.podman(CDI).stderr
        assert "additionalGids, and Podman knows up to 0.5.0" in verdicts(rig)["podman_cdi_unusable"]

        rig.remediator("apply", "podman_cdi_unusable", "--yes")

        assert sees_gpus(rig.podman(CDI))
        rig.shell("rm /run/cdi/nvidia.yaml; systemctl restart nvidia-cdi-refresh")
        assert sees_gpus(rig.podman(CDI))
