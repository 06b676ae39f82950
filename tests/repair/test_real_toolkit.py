"""Repairs against NVIDIA's real toolkit. Each begins with a container that fails, and ends with one that sees GPUs."""

import json

import pytest

from exporter.host.paths import CDI_REFRESH_SETTINGS, DEV_CHAR_RULE, TOOLKIT_CONFIG
from tests.host.node import case
from tests.lab import real_toolkit
from tests.lab.real_toolkit import DRIVER, IMAGE, sees_gpus
from tests.lab.tools import unpack
from tests.repair import test_real_containerd as cri
from tests.repair.rig import Link

pytestmark = pytest.mark.slow

STATIC, REFRESHED = "/etc/cdi/nvidia.yaml", "/run/cdi/nvidia.yaml"
BY_CDI = "--device=nvidia.com/gpu=all"
ON_NVIDIA = ("--runtime=nvidia", "--env=NVIDIA_VISIBLE_DEVICES=all")
DAEMON_JSON = {"features": {"cdi": True}, "runtimes": {"nvidia": {"path": "nvidia-container-runtime"}}}
RECORDING_CLI = '#!/bin/sh\necho "$@" >/run/cli-arguments\n'


@pytest.fixture
def podman():
    with real_toolkit.running("podman") as rig:
        yield rig


@pytest.fixture
def docker():
    with real_toolkit.running("docker") as rig:
        rig.put({"/etc/docker/daemon.json": json.dumps(DAEMON_JSON)})
        rig.shell("systemctl restart docker")
        yield rig


def verdict(rig, name):
    checks = json.loads(rig.host.run("nvidia-gpu-exporter", "doctor", "--json", check=False).stdout)["checks"]
    found = next(check for check in checks if check["name"] == name)
    return "warn" if found["warning"] else found["status"], found["summary"]


def repair(rig, name, status, cause):
    found, summary = verdict(rig, name)
    assert found == status, summary
    assert cause in summary
    assert "Repaired and verified" in rig.remediator("apply", name, "--yes")


def assert_sees_gpus(done):
    assert sees_gpus(done), done.stdout + done.stderr


def make_stale(rig, spec):
    rig.shell(f"sed -i s/{DRIVER}/535.54.03/g {spec}")


def test_a_stale_spec_beside_the_nvidia_runtime(docker):
    docker.shell(f"nvidia-ctk cdi generate --output={STATIC}")
    make_stale(docker, STATIC)
    assert_sees_gpus(docker.docker(*ON_NVIDIA))
    assert "535.54.03" in docker.docker(BY_CDI).stderr
    repair(docker, "cdi_stale", "fail", "no longer matches")
    assert_sees_gpus(docker.docker(BY_CDI))

    docker.put({"/etc/docker/daemon.json": json.dumps({"runtimes": DAEMON_JSON["runtimes"]})})
    docker.shell("systemctl reset-failed; systemctl restart docker")
    make_stale(docker, STATIC)
    repair(docker, "cdi_stale", "warn", "no container runtime on this node reads it")
    assert_sees_gpus(docker.docker("--runtime=nvidia", "--env=NVIDIA_VISIBLE_DEVICES=nvidia.com/gpu=all"))


def test_a_stale_spec_stops_the_pods_of_containerd_2():
    with cri.node("2.3") as rig:
        rig.shell(f"nvidia-ctk cdi generate --output={STATIC}")
        make_stale(rig, STATIC)
        cri.run_on(rig, {cri.CONFIG: cri.LAB_V3})
        assert "535.54.03" in cri.trial(rig)

        cri.run_on(rig, {cri.CONFIG: cri.LAB_V3 + cri.NVIDIA_V2.replace(cri.V2, cri.V3)})
        repair(rig, "cdi_stale", "fail", "no longer matches")

        cri.run_on(rig, {cri.CONFIG: cri.LAB_V3})
        assert f"A pod with the CDI device nvidia.com/gpu=all {cri.SEES}" in cri.trial(rig)


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("", "is disabled"),
        ("systemctl mask nvidia-cdi-refresh.service", "is masked"),
        (
            "systemctl enable nvidia-cdi-refresh.service; cd /lib/modules/$(uname -r)\n"
            "echo updates/nvidia-current-open.ko: >modules.dep; systemctl start nvidia-cdi-refresh.service",
            "skips itself",
        ),
    ],
    ids=["disabled", "masked", "skipping"],
)
def test_a_spec_outlives_a_reboot_without_the_refresh_service(podman, script, cause):
    podman.install_refresh_units()
    podman.shell(script)
    assert "unresolvable CDI devices" in podman.podman(BY_CDI).stderr
    assert verdict(podman, "podman_cdi_unusable")[0] == "fail"
    podman.shell(f"nvidia-ctk cdi generate --output={REFRESHED} --device-name-strategy=type-index")

    repair(podman, "cdi_stale", "warn", cause)

    podman.host.reboot()
    assert_sees_gpus(podman.podman("--device=nvidia.com/gpu=gpu0"))


def test_a_missing_spec_that_a_container_needs(docker):
    docker.shell(f"nvidia-ctk cdi generate --output={REFRESHED}")
    docker.shell(f"docker run --detach --name=job --restart=always --stop-timeout=0 --network=none {BY_CDI} {IMAGE}")
    docker.host.reboot()
    assert "unresolvable CDI devices" in docker.host.run("docker", "start", "job", check=False).stderr

    repair(docker, "cdi_stale", "fail", "there is no CDI spec, which Docker's container")

    docker.shell("docker start job")
    assert_sees_gpus(docker.host.run("docker", "exec", "job", *real_toolkit.LOOK))


def test_a_failed_refresh_service_is_revived_and_keeps_the_names(podman):
    podman.install_refresh_units()
    podman.shell(f"nvidia-ctk cdi generate --output={STATIC} --device-name-strategy=type-index")
    make_stale(podman, STATIC)
    podman.shell(
        "mv /usr/bin/nvidia-smi /tmp; ln -s false /usr/bin/nvidia-smi\n"
        "systemctl enable nvidia-cdi-refresh.service; systemctl enable --now nvidia-cdi-refresh.path\n"
        "for try in $(seq 100); do systemctl is-failed --quiet nvidia-cdi-refresh.path && break\n"
        "  touch /lib/modules/$(uname -r)/modules.dep; sleep 0.3; done\n"
        "mv /tmp/nvidia-smi /usr/bin; systemctl is-failed nvidia-cdi-refresh.path"
    )

    repair(podman, "cdi_stale", "fail", "no longer matches")

    assert podman.shell("systemctl is-active nvidia-cdi-refresh.path") == "active\n"
    assert "type-index" in podman.host.read(CDI_REFRESH_SETTINGS)
    assert not podman.host.exists(STATIC)
    podman.host.reboot()
    for name in ("gpu0", "0"):
        assert_sees_gpus(podman.podman(f"--device=nvidia.com/gpu={name}"))


def test_a_spec_gets_nvidia_uvm_even_if_the_boot_did_not_load_it(podman):
    podman.shell(f"nvidia-ctk cdi generate --output={STATIC}; touch /var/lib/rig/no-uvm")
    podman.host.reboot()
    assert "/dev/nvidia-uvm" in podman.podman(BY_CDI).stderr
    podman.shell(f"nvidia-ctk cdi generate --output={STATIC}; modprobe nvidia-uvm")
    assert "/dev/nvidia-uvm" not in podman.podman(BY_CDI).stdout
    repair(podman, "cdi_stale", "fail", "no longer matches")
    assert_sees_gpus(podman.podman(BY_CDI))

    podman.shell("echo 510 >/var/lib/rig/uvm-major")
    podman.host.reboot()
    repair(podman, "cdi_stale", "fail", "no longer matches")
    assert_sees_gpus(podman.podman(BY_CDI))


def test_the_links_are_made_without_nvidia_uvm(docker):
    old_rule = case("toolkit/old-udev.rules")
    docker.put({DEV_CHAR_RULE: old_rule, "/var/lib/rig/no-uvm": "", "/usr/bin/udevadm": Link("/opt/udevadm")})
    docker.host.write("/opt/udevadm", (unpack("trixie", "udev") / "usr/bin/udevadm").read_bytes(), mode=0o755)
    docker.shell("sed -i '/^Package: runc$/,/^$/s/^Version: .*/Version: 1.1.4-1/' /var/lib/dpkg/status")
    docker.host.reboot()
    refused = docker.host.run("sh", "-c", old_rule.split('"')[-2], check=False)
    assert (refused.returncode, "missing required device major nvidia-uvm" in refused.stderr) == (1, True)

    repair(docker, "dev_char_links_missing", "fail", "/dev/char lacks")

    docker.shell(f"udevadm verify {DEV_CHAR_RULE}")
    docker.host.reboot()  # No udev runs in the lab, so the test runs the commands of the rule for the driver's load.
    rule = next(line for line in docker.host.read(DEV_CHAR_RULE).splitlines() if "DEVPATH" in line)
    docker.shell("\n".join(part.split('"')[1] for part in rule.split("RUN+=")[1:]))
    assert docker.shell("readlink /dev/char/509:0") == "/dev/nvidia-uvm\n"
    assert verdict(docker, "dev_char_links_missing")[0] == "pass"
    assert_sees_gpus(docker.docker(*ON_NVIDIA))


def test_containers_of_the_legacy_hook_make_a_toolkit_install_a_drain(docker):
    def disruption():
        words = ("plan", "toolkit_not_expected", "--expect.toolkit=1.19", "--json")
        return json.loads(docker.remediator(*words))["disruption"]

    def start(*options):
        docker.shell(f"docker run --detach --network=none {' '.join(options)} {IMAGE}")

    docker.put({"/usr/bin/nvidia-container-cli": RECORDING_CLI})
    start(*ON_NVIDIA)
    start("--gpus=all", "--device=/dev/nvidia0", "--device=/dev/nvidiactl")
    assert disruption() == "none"
    start("--gpus=all")
    assert disruption() == "drain"
    docker.shell("nvidia-ctk config --in-place --set nvidia-container-runtime.mode=legacy")
    start(*ON_NVIDIA)
    status, summary = verdict(docker, "dev_char_links_missing")
    assert (status, "2 containers" in summary) == ("warn", True)


def test_each_fault_in_the_toolkits_config(docker):
    stock = docker.host.read(TOOLKIT_CONFIG)
    for fault in json.loads(case("toolkit/faults.json")):
        assert fault["replace"] in stock
        docker.put({TOOLKIT_CONFIG: stock.replace(fault["replace"], fault["with"])})
        done = docker.docker(*ON_NVIDIA)
        assert not sees_gpus(done), fault
        if fault["repaired"]:
            repair(docker, "toolkit_config_broken", "fail", fault["cause"])
            assert_sees_gpus(docker.docker(*ON_NVIDIA))
        else:
            assert fault["cause"] in docker.remediator("apply", "toolkit_config_broken", "--yes", status=1)

    docker.put({TOOLKIT_CONFIG: "\ufeff" + stock.replace("\n", "\r\n")})
    assert_sees_gpus(docker.docker(*ON_NVIDIA))
    assert verdict(docker, "toolkit_config_broken")[0] == "pass"


def test_the_settings_that_only_the_legacy_hook_reads(docker):
    docker.put({"/usr/bin/nvidia-container-cli": RECORDING_CLI})
    docker.shell("rm /run/systemd/container")  # Inside a container, no-cgroups may be right.
    settings = ("no-cgroups", "path=/usr/local/nvidia/toolkit/nvidia-container-cli", "ldconfig=@/run/nvidia/ldconfig")
    docker.shell("nvidia-ctk config --in-place " + " ".join(f"--set nvidia-container-cli.{each}" for each in settings))
    assert_sees_gpus(docker.docker(*ON_NVIDIA))
    assert docker.docker("--gpus=all", command=["true"]).returncode

    repair(docker, "toolkit_config_broken", "fail", "/usr/local/nvidia/toolkit/nvidia-container-cli")

    assert docker.docker("--gpus=all", command=["true"]).returncode == 0
    arguments = docker.host.read("/run/cli-arguments").split()
    assert "--ldconfig=@/sbin/ldconfig" in arguments
    assert "--no-cgroups" not in arguments
