"""Runs one command in a pod of its own through CRI, as the kubelet would, and removes the pod again.

The numbers are those of the fields in k8s.io/cri-api. The pod is on the host's network, so it needs no CNI plugin.
"""

import contextlib
import os
import shutil
import time
from collections.abc import Mapping, Sequence

from exporter.frozen import frozen
from exporter.host.cri import rpc
from exporter.host.cri.wire import Fields, Message, entries
from exporter.host.root import Root
from remediator.errors import StepError
from remediator.execute.machine import RUN

_NAME = "nvidia-gpu-remediator-verify"
_LOG = "output.log"
_MAX_LOG = 64 << 10
_CLEANUP_SECONDS = 30
_ATTEMPTS = 3
_HOST_NETWORK: Fields = {1: 2, 2: 1}  # NamespaceOption: the node's network, and the container's own processes
_SANDBOX_READY, _CONTAINER_EXITED = 0, 2


@frozen
class Pod:
    socket: str
    image: str
    command: Sequence[str]
    environment: Mapping[str, str]
    handler: str = ""  # "" for the default
    cdi_device: str = ""
    systemd_cgroup: bool = False


class _InterruptedError(Exception):
    """Someone else stopped the pod."""


def run(root: Root, pod: Pod, seconds: float) -> str:
    """Return what the command printed. Raises StepError if it did not run, or the pod could not be removed."""
    deadline = time.monotonic() + seconds
    for _ in range(_ATTEMPTS):  # the kubelet stops a pod that it does not know, within about two seconds
        with contextlib.suppress(_InterruptedError):
            return _Attempt(root, pod, deadline).run()
    raise StepError(f"The pod was stopped {_ATTEMPTS} times before it had run, probably by the kubelet.")


class _Attempt:
    def __init__(self, root: Root, pod: Pod, deadline: float) -> None:
        self._root, self._pod, self._deadline = root, pod, deadline
        self._uid = os.urandom(8).hex()
        self._logs = f"{RUN}/verify-{self._uid}"
        self._labels = entries({_NAME: self._uid})

    def run(self) -> str:
        self._pull()
        self._root.locate(RUN).mkdir(mode=0o700, exist_ok=True)
        self._root.locate(self._logs).mkdir()
        try:
            config = self._sandbox_config()
            sandbox = self._call("RunPodSandbox", {1: config, 2: self._pod.handler}).text(1)
            return self._run_container(sandbox, config)
        finally:
            self._clean_up()

    def _pull(self) -> None:
        image: Fields = {1: {1: self._pod.image}}
        if not self._call("ImageStatus", image, "Image").message(1).text(1):
            self._call("PullImage", image, "Image")

    def _sandbox_config(self) -> Fields:
        cgroup_parent = "system.slice" if self._pod.systemd_cgroup else ""
        metadata: Fields = {1: _NAME, 2: self._uid, 3: _NAME}
        return {1: metadata, 3: self._logs, 6: self._labels, 8: {1: cgroup_parent, 2: {1: _HOST_NETWORK}}}

    def _container_config(self) -> Fields:
        pod = self._pod
        return {
            1: {1: "verify"},
            2: {1: pod.image},
            3: list(pod.command),
            6: entries(pod.environment),
            11: _LOG,
            15: {2: {3: _HOST_NETWORK}},
            17: [{1: pod.cdi_device}] if pod.cdi_device else [],
        }

    def _run_container(self, sandbox: str, config: Fields) -> str:
        try:
            container = self._call("CreateContainer", {1: sandbox, 2: self._container_config(), 3: config}).text(1)
            self._call("StartContainer", {1: container})
            while (status := self._call("ContainerStatus", {1: container}).message(1)).number(3) != _CONTAINER_EXITED:
                time.sleep(0.05)
            if code := status.number(7):
                raise StepError(f"The container exited with {code}: {self._output() or status.text(11)}")
        except StepError:
            if self._was_stopped(sandbox):
                raise _InterruptedError from None
            raise
        return self._output()

    def _was_stopped(self, sandbox: str) -> bool:
        try:
            listed = self._call("ListPodSandbox", {1: {1: sandbox}}).messages(1)
        except StepError:
            return False
        return not any(found.number(3) == _SANDBOX_READY for found in listed)

    def _output(self) -> str:
        """Each line of a CRI log begins with a time, the stream and a tag."""
        log = self._root.locate(f"{self._logs}/{_LOG}")
        if not log.exists():
            return ""
        with log.open(errors="replace") as file:
            return "\n".join(line.split(" ", 3)[-1] for line in file.read(_MAX_LOG).splitlines())

    def _clean_up(self) -> None:
        """Find the pod by its label, since a call that timed out may have made it without telling its id."""
        self._deadline = time.monotonic() + _CLEANUP_SECONDS
        try:
            for sandbox in self._call("ListPodSandbox", {1: {3: self._labels}}).messages(1):
                self._call("StopPodSandbox", {1: sandbox.text(1)})
                self._call("RemovePodSandbox", {1: sandbox.text(1)})
        except StepError as error:
            raise StepError(f"The pod {_NAME} may be left; `crictl pods` shows it. {error}") from None
        finally:
            shutil.rmtree(self._root.locate(self._logs), ignore_errors=True)

    def _call(self, method: str, request: Fields, service: str = "Runtime") -> Message:
        left = self._deadline - time.monotonic()
        try:
            if left <= 0:
                raise TimeoutError
            return rpc.call(self._root.locate(self._pod.socket), f"runtime.v1.{service}Service/{method}", request, left)
        except TimeoutError:
            raise StepError(f"The time ran out at {method}.") from None
        except (rpc.RpcError, OSError, ValueError) as error:
            raise StepError(f"{method} failed: {error}") from None
