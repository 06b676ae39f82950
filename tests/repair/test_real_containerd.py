"""Real containerd and NVIDIA's real toolkit: each fault is named, is repaired, and ends in a pod that has the GPUs.

containerd 1.7 is Debian 13's. Later releases come from containerd-VERSION/bin in the folder that REAL_NVIDIA names.
"""

import contextlib
import json

import pytest

from exporter.host import cri
from exporter.host.root import Root
from tests.host import recorded
from tests.host.test_real_programs import CONFIGS
from tests.lab import real_toolkit
from tests.lab.cache import unavailable
from tests.lab.process import wait_for
from tests.lab.real_toolkit import DRIVER, IMAGE, REAL, STAND_INS

DOWN, MISSING = "containerd_down", "containerd_runtime_missing"
CONFIG, DROP_IN = "/etc/containerd/config.toml", "/etc/containerd/conf.d/99-nvidia.toml"
SOCKET = "/run/containerd/containerd.sock"
V2, V3 = 'plugins."io.containerd.grpc.v1.cri"', 'plugins."io.containerd.cri.v1.runtime"'
# The lab has no registry, no AppArmor, no cgroup controller and no right to lower an OOM score.
_LIMITS = "restrict_oom_score_adj = true\ndisable_apparmor = true\n"
LAB_V2 = f'version = 2\n[{V2}]\nsandbox_image = "{IMAGE}"\n{_LIMITS}'
LAB_V3 = f'version = 3\n[plugins."io.containerd.cri.v1.images".pinned_images]\nsandbox = "{IMAGE}"\n[{V3}]\n{_LIMITS}'
IMPORTS = 'imports = ["/etc/containerd/conf.d/*.toml"]\n'
SEES = f"sees 2 GPUs and libcuda.so.{DRIVER}."
# CRI gives every sandbox CPU shares, which need a cgroup controller.
RUNC_WITHOUT_SHARES = """#!/bin/sh
[ ! -w config.json ] || sed -i 's/"shares":2//' config.json
exec /usr/sbin/runc "$@"
"""
KUBELET = "[Service]\nExecStart=/bin/sleep infinity\n"


def runtime(key, name, binary=""):
    table = f"{key}.containerd.runtimes.{name}"
    return f'[{table}]\nruntime_type = "io.containerd.runc.v2"\n[{table}.options]\nBinaryName = "{binary}"\n'


NVIDIA_V2 = runtime(V2, "nvidia", "/usr/bin/nvidia-container-runtime")


@contextlib.contextmanager
def node(release):
    found = sorted(real_toolkit.folder().glob(f"containerd-{release}.*"))
    if release != "1.7" and not found:
        unavailable(f"put containerd {release} into containerd-{release}.X/bin in the folder that REAL_NVIDIA names")
    with real_toolkit.running("containerd") as rig:
        if release != "1.7":
            rig.shell(f"ln -s {REAL}/{found[-1].name}/bin/* /usr/local/bin/")
            override = "[Service]\nExecStart=\nExecStart=/usr/local/bin/containerd\n"
            rig.put({"/etc/systemd/system/containerd.service.d/local.conf": override})
        rig.put({"/usr/local/sbin/runc": RUNC_WITHOUT_SHARES})
        rig.shell("systemctl daemon-reload")
        yield rig


def run_on(rig, files):
    rig.shell("rm -rf /etc/containerd/*")
    rig.put(files)
    return restart(rig)


def restart(rig):
    """Return containerd's answer once it has started, or None if it has exited."""
    if rig.host.run("sh", "-c", "systemctl reset-failed; systemctl restart containerd", check=False).returncode:
        rig.shell("systemctl stop containerd")
        return None

    def settled():
        status = cri.ask(Root(rig.host.root), SOCKET)
        return status and status.state != "not_ready" and status

    return wait_for("containerd to answer", settled)


def failures(rig, *flags):
    checks = json.loads(rig.host.run("nvidia-gpu-exporter", "doctor", "--json", *flags, check=False).stdout)["checks"]
    ours = [check for check in checks if check["name"].startswith("containerd")]
    return {check["name"]: check["summary"] for check in ours if check["status"] in ("fail", "unknown")}


def trial(rig, *flags):
    said = rig.trial(*flags)
    assert rig.shell("ctr --namespace=k8s.io containers list --quiet; find /run -name 'verify-*'") == ""
    return said


def repair(rig, *flags):
    assert "Repaired and verified" in rig.remediator("apply", DOWN, MISSING, "--yes", *flags)
    assert failures(rig, *flags) == {}
    assert f"A pod on the nvidia handler {SEES}" in trial(rig, *flags)


def test_the_toolkits_own_drop_in_kills_cri_on_1_7(toolkit):
    with node("1.7") as rig:
        run_on(rig, {CONFIG: LAB_V2})
        if toolkit == "real":
            rig.shell("nvidia-ctk runtime configure --runtime=containerd")
        else:
            rig.put({"/usr/bin/nvidia-container-cli": (STAND_INS / "nvidia-container-cli").read_text()})
            rig.put({CONFIG: IMPORTS + LAB_V2, DROP_IN: LAB_V2 + NVIDIA_V2})
        assert "CRI plugin cannot start" in failures(rig)[MISSING]
        assert restart(rig).state == "no_cri"
        assert f"default runtime is runc, which {DROP_IN} does not define" in failures(rig)[DOWN]
        assert "does not serve CRI" in trial(rig)
        repair(rig)


@pytest.mark.slow
@pytest.mark.parametrize("release", ["2.2", "2.3"])
def test_a_drop_in_that_is_not_imported_and_a_handler_that_pods_need(release):
    with node(release) as rig:
        run_on(rig, {CONFIG: LAB_V3, DROP_IN: "version = 3\n" + NVIDIA_V2.replace(V2, V3)})
        assert "does not import it" in failures(rig)[MISSING]
        assert "lacks 2 of the node's 2 GPUs" in trial(rig)
        repair(rig)

        run_on(rig, {CONFIG: LAB_V3})
        rig.shell("nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml")
        assert failures(rig) == {}
        assert f"A pod with the CDI device nvidia.com/gpu=all {SEES}" in trial(rig)
        flag = "--expect.runtime-class=nvidia"
        assert failures(rig, flag) == {MISSING: "containerd has no nvidia handler"}
        assert 'no runtime for "nvidia" is configured' in trial(rig, flag)
        repair(rig, flag)

        options = ("--detach", "--null-io", "--cpu-shares=0", "--runc-binary=/usr/bin/nvidia-container-runtime")
        started = rig.as_service("ctr", "--namespace=k8s.io", "run", *options, IMAGE, "job")
        assert started.returncode == 0, started.stderr
        run_on(rig, {CONFIG: LAB_V3})
        assert "running pods were started on the NVIDIA runtime" in failures(rig)[MISSING]


@pytest.mark.slow
def test_a_version_2_drop_in_under_a_version_3_file():
    with node("2.2") as rig:
        run_on(rig, {CONFIG: IMPORTS + LAB_V3 + runtime(V3, "runc"), DROP_IN: "version = 2\n" + NVIDIA_V2})
        assert "belongs to another config version" in failures(rig)[MISSING]
        repair(rig)


@pytest.mark.slow
@pytest.mark.parametrize("release", ["1.7", "2.3"])
def test_a_kubelet_without_its_runtime(release):
    healthy = LAB_V2 + runtime(V2, "runc") + NVIDIA_V2
    with node(release) as rig:
        rig.put({"/etc/systemd/system/kubelet.service": KUBELET})
        rig.shell("systemctl daemon-reload; systemctl start kubelet")
        assert run_on(rig, {CONFIG: 'disabled_plugins = ["cri"]\n'}).state == "no_cri"
        assert "disabled_plugins" in failures(rig)[DOWN]

        run_on(rig, {CONFIG: healthy})
        rig.shell("systemctl stop containerd")
        assert failures(rig) == {DOWN: "containerd.service is not running"}
        assert "stopped on purpose" in rig.remediator("apply", DOWN, "--yes", status=1)
        assert rig.shell("systemctl is-active containerd || true") == "inactive\n"

        rig.put({"/etc/systemd/system/containerd.service.d/once.conf": "[Service]\nRestart=no\n"})
        rig.shell("systemctl daemon-reload; systemctl start containerd")
        rig.shell("systemctl kill --kill-whom=main --signal=KILL containerd")
        assert "nothing listens" in failures(rig)[DOWN]
        repair(rig)


@pytest.mark.slow
@pytest.mark.parametrize("release", recorded.RELEASES)
def test_the_recorded_answers_are_the_running_containerds(release, tmp_path):
    """The quick tests compare our reading of the files with these answers."""
    with node(release) as rig:
        run_on(rig, {CONFIG: LAB_V2 + runtime(V2, "runc") + NVIDIA_V2})
        found = recorded.excerpt(Root(rig.host.root).locate(SOCKET))
        found["outcomes"] = [recorded.outcome(run_on(rig, recorded.files(config))) for config in CONFIGS]
    fresh = tmp_path / f"{release}.json"
    fresh.write_text(json.dumps(found, indent=2) + "\n")
    assert found["outcomes"] == recorded.load(release)["outcomes"], f"{fresh} is a new recording"


@pytest.mark.slow
def test_podman_and_docker_are_tried_through_their_command_lines():
    with real_toolkit.running("podman") as rig:
        assert "unresolvable CDI devices" in rig.trial()
        rig.shell("nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml")
        assert SEES in rig.trial()
        assert rig.as_service("podman", "ps", "--all", "--quiet").stdout == ""
    with real_toolkit.running("docker", toolkit=False) as rig:
        assert "could not select device driver" in rig.trial()
        rig.install_toolkit()
        rig.shell("nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml")
        rig.shell("nvidia-ctk runtime configure --runtime=docker")
        rig.shell("nvidia-ctk config --in-place --set nvidia-container-runtime.mode=cdi; systemctl restart docker")
        assert f"A Docker container with --runtime=nvidia {SEES}" in rig.trial()
        assert rig.shell("docker ps --all --quiet") == ""
