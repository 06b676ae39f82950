"""`verify --container`, against a CRI server and simulated commands. test_real_containerd.py has real runtimes."""

import pytest

from exporter.process import Outcome
from remediator.commands import verify
from remediator.errors import StepError
from remediator.execute import trial_container
from remediator.execute.machine import RUN
from tests.host import cri_server, docker_server, engines
from tests.host.test_pod_runtime import SOCKET
from tests.repair.simulated import Simulated

SEEN = ["/dev/nvidia0", "/dev/nvidia1", "/dev/nvidiactl", "/dev/nvidia-uvm", "/usr/lib/libcuda.so.550.127.08"]


class Pods:
    """The pods of a runtime. Its first `interruptions` are stopped by a kubelet before their container starts."""

    def __init__(self, node, output=SEEN, *, interruptions=0, exits=True):
        self.node, self.output, self.interruptions, self.exits = node, output, interruptions, exits
        self.sandboxes, self.requests = {}, []

    def prove(self, seconds=30, **options):
        methods = cri_server.containerd(**options) | {
            "ImageStatus": lambda request: {1: {1: "sha256:0"}},
            "RunPodSandbox": self._run,
            "CreateContainer": self._create,
            "StartContainer": lambda request: {},
            "ContainerStatus": lambda request: {1: {3: 2 if self.exits else 1}},
            "ListPodSandbox": lambda request: {1: [{1: name, 3: state} for name, state in self.sandboxes.items()]},
            "StopPodSandbox": lambda request: {},
            "RemovePodSandbox": lambda request: {1: self.sandboxes.pop(request.text(1))},
        }
        with cri_server.serving(self.node.at(SOCKET), methods):
            try:
                return trial_container.prove(Simulated(self.node), self.node.facts(), "busybox", seconds)
            finally:
                assert (self.sandboxes, list(self.node.at(RUN).iterdir())) == ({}, [])

    def _run(self, request):
        self.requests.append(request)
        self.sandboxes["pod"] = int(len(self.requests) <= self.interruptions)
        return {1: "pod"}

    def _create(self, request):
        if self.sandboxes["pod"]:
            raise cri_server.RefusalError("sandbox container is not running")
        log = f"{request.message(3).text(3)}/{request.message(2).text(11)}"
        self.node.write(log, "".join(f"2026-01-01T00:00:00Z stdout F {line}\n" for line in self.output))
        return {1: "container"}


def test_a_pod_runs_on_the_handler_or_else_with_a_cdi_device(node):
    pods = Pods(node)
    assert pods.prove() == "A pod on the nvidia handler sees 2 GPUs and libcuda.so.550.127.08."
    assert "the CDI device nvidia.com/gpu=all" in pods.prove(handlers={"runc": ""}, cdi=True)
    assert [request.text(2) for request in pods.requests] == ["nvidia", ""]


@pytest.mark.parametrize(
    ("output", "said"),
    [
        (SEEN[1:], "lacks 1 of the node's 2 GPUs"),
        (SEEN[:3], "/dev/nvidia-uvm, libcuda"),
        ([*SEEN, "forbidden"], "cgroup"),
    ],
)
def test_a_container_that_starts_is_not_proof_enough(node, output, said):
    with pytest.raises(StepError, match=said):
        Pods(node, output).prove()


def test_a_pod_that_the_kubelet_stops_is_tried_again_but_not_for_ever(node):
    assert "sees 2 GPUs" in Pods(node, interruptions=2).prove()
    with pytest.raises(StepError, match="stopped 3 times"):
        Pods(node, interruptions=3).prove()


def test_a_container_that_hangs_is_removed_at_the_deadline(node):
    with pytest.raises(StepError, match="The time ran out"):
        Pods(node, exits=False).prove(0.3)


class WithDocker(Simulated):
    def _docker(self, *words):
        return Outcome(-1, error="docker did not answer in 1 s", timed_out=True) if "run" in words else ""


def test_a_docker_container_is_removed_at_the_deadline_and_a_stopped_docker_stays_so(node):
    node.remove("/etc/containerd")
    node.write("/usr/bin/dockerd")
    machine = WithDocker(node)
    with pytest.raises(StepError, match="No container was started"):
        trial_container.prove(machine, node.facts(), "busybox", 1)
    assert machine.commands == []
    node.start("docker.service")
    with pytest.raises(StepError, match="--gpus=all failed: docker did not answer"):
        trial_container.prove(machine, node.facts(), "busybox", 1)
    assert " rm --force nvidia-gpu-remediator-verify-" in machine.commands[-1]


@pytest.mark.parametrize(
    ("mode", "answer", "option"),
    [
        ("auto", docker_server.info("nvidia-container-runtime"), "--gpus=all"),
        ("cdi", docker_server.info("nvidia-container-runtime"), "--runtime=nvidia"),
        ("cdi", docker_server.info(CDISpecDirs=["/etc/cdi"]), "--device=nvidia.com/gpu=all"),
    ],
)
def test_docker_is_asked_in_a_way_that_the_node_is_set_up_for(node, mode, answer, option):
    engines.docker(node)
    node.write(engines.HOOK)
    node.write("/etc/nvidia-container-runtime/config.toml", f'[nvidia-container-runtime]\nmode = "{mode}"\n')
    with docker_server.serving(node, lambda: answer), pytest.raises(StepError, match=f"with {option} failed"):
        trial_container.prove(WithDocker(node), node.facts(), "busybox", 1)


def test_nothing_is_started_for_a_copy_or_for_an_image_that_is_an_option(node, capsys):
    assert verify.main([f"--host.root={node.path}", "--container=busybox"]) == 1
    assert "is not the root of this machine" in capsys.readouterr().out
    with pytest.raises(SystemExit):
        verify.main([f"--host.root={node.path}", "--container=--privileged"])
    assert "is not an image" in capsys.readouterr().err
