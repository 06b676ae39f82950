"""What a runtime says of itself in CRI's Version and Status.

The verbose status holds the runtime's whole config, with any registry passwords in it. Only the fields of `CriStatus`
leave this module, and no error quotes the answer.
"""

import json
import stat
import time
from collections.abc import Hashable
from dataclasses import replace
from pathlib import Path
from typing import Any

from exporter.host import kernel, system
from exporter.host.cri.wire import Message
from exporter.host.facts.cri import CriHandler, CriStatus
from exporter.host.root import Root, UnreadableError
from exporter.host.toml import table

_DEADLINE_SECONDS = 5
_KEEP_SECONDS = 60
_APIS = ("runtime.v1", "runtime.v1alpha2")  # containerd 1.5 and older serve only the second


def ask(root: Root, socket: str, signature: Hashable = None) -> CriStatus | None:
    """Ask the runtime behind `socket`, a path on the host. Return None if there is nothing to ask.

    That is so if there is no such socket, or the root is a copy in which nothing listens on it. The answer is kept for
    up to a minute, while the socket and `signature` (the service's state, say) stay the same. Raises UnreadableError
    if the runtime may not be asked, or gives no answer in time.
    """
    found = root.stat(socket)
    if found is None or not stat.S_ISSOCK(found.st_mode):
        return None
    version = (found.st_ino, found.st_ctime_ns, signature, time.monotonic() // _KEEP_SECONDS)
    status = root.remember(("cri", socket), version, lambda: _ask(root.locate(socket), socket))
    return None if status.state == "stopped" and not is_live(root) else status


def is_live(root: Root) -> bool:
    """Return whether the root belongs to the machine that we run on, and is no copy."""
    return root.is_ours or kernel.is_this_boot(system.boot_id(root))


def _ask(path: Path, socket: str) -> CriStatus:
    from exporter.host.cri import rpc

    deadline = time.monotonic() + _DEADLINE_SECONDS
    for api in _APIS:
        try:
            version = rpc.call(path, f"{api}.RuntimeService/Version", {}, _left(deadline))
            status = rpc.call(path, f"{api}.RuntimeService/Status", {1: True}, _left(deadline))
            return _parse(socket, version, status)
        except rpc.RpcError as error:
            if error.code != rpc.UNIMPLEMENTED:
                return CriStatus(socket, "not_ready")
        except (ConnectionRefusedError, FileNotFoundError):
            return CriStatus(socket, "stopped")
        except TimeoutError:
            raise UnreadableError(f"{socket} did not answer in {_DEADLINE_SECONDS} s") from None
        except OSError as error:
            raise UnreadableError(f"{socket} cannot be asked: {error.strerror}") from None
        except (ValueError, RecursionError):
            raise UnreadableError(f"{socket} gave an answer that is not CRI's, or is too large") from None
    return CriStatus(socket, "no_cri")


def _left(deadline: float) -> float:
    return max(deadline - time.monotonic(), 0.01)


def _parse(socket: str, version: Message, status: Message) -> CriStatus:
    conditions = {condition.text(1): bool(condition.number(2)) for condition in status.message(1).messages(1)}
    names = sorted({handler.text(1) for handler in status.messages(3)} - {""})  # "" stands for the default handler
    answer = CriStatus(
        socket,
        "ready" if conditions.get("RuntimeReady") else "not_ready",
        runtime=version.text(2),
        version=version.text(3).removeprefix("v"),
        handlers=tuple(map(CriHandler, names)) or None,
    )
    config = json.loads(status.mapping(2).get("config") or "{}")
    if runtimes := table(config, "containerd", "runtimes"):
        return replace(
            answer,
            handlers=tuple(_containerd_handler(name, table(runtimes, name)) for name in sorted(runtimes)),
            default_runtime=_text(table(config, "containerd"), "defaultRuntimeName"),
            cdi_enabled=config.get("enableCDI") is True,
        )
    if runtimes := table(config, "crio", "Runtimes"):
        return replace(
            answer,
            handlers=tuple(_crio_handler(name, table(runtimes, name)) for name in sorted(runtimes)),
            default_runtime=_text(table(config, "crio"), "DefaultRuntime"),
        )
    return answer


def _containerd_handler(name: str, runtime: dict[str, Any]) -> CriHandler:
    options = {key.lower(): value for key, value in table(runtime, "options").items()}
    return CriHandler(
        name, _text(runtime, "runtimeType"), _text(options, "binaryname"), options.get("systemdcgroup") is True
    )


def _crio_handler(name: str, runtime: dict[str, Any]) -> CriHandler:
    return CriHandler(name, _text(runtime, "RuntimeType"), _text(runtime, "RuntimePath"))


def _text(settings: dict[str, Any], key: str) -> str:
    value = settings.get(key)
    return value if isinstance(value, str) else ""
