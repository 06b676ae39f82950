"""What a running container runtime says of itself over CRI."""

from typing import Literal

from exporter.frozen import frozen


@frozen
class CriHandler:
    """A runtime handler, which is what a RuntimeClass names. Some runtimes tell only its name."""

    name: str
    runtime_type: str = ""
    binary: str = ""
    systemd_cgroup: bool = False


@frozen
class CriStatus:
    socket: str
    # stopped: nothing listens on the socket. no_cri: the runtime answers, but does not serve CRI.
    # not_ready: it serves CRI, but answers with an error or says that it is not ready.
    state: Literal["ready", "stopped", "no_cri", "not_ready"]
    runtime: str = ""  # "containerd", "cri-o" or "docker"
    version: str = ""
    handlers: tuple[CriHandler, ...] | None = None  # None: it does not tell, like CRI-O before 1.30
    default_runtime: str = ""  # "" if it does not tell
    cdi_enabled: bool | None = None  # only containerd tells

    def handler(self, name: str) -> CriHandler | None:
        return next((handler for handler in self.handlers or () if handler.name == name), None)
