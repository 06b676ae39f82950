"""A real gRPC server on a Unix socket, which answers as a container runtime does."""

import contextlib
import json
import os
from concurrent.futures import ThreadPoolExecutor

import grpc

from exporter.host.cri.wire import Message, encode, entries

NVIDIA = "/usr/bin/nvidia-container-runtime"
PASSWORD = "hunter2-of-the-registry"


def containerd(handlers=None, default="runc", *, ready=True, cdi=False, version="1.7.24", padding=0):
    """Return the methods of a containerd whose handlers are {name: BinaryName}."""
    runtimes = {
        name: {"runtimeType": "io.containerd.runc.v2", "options": {"BinaryName": binary, "SystemdCgroup": True}}
        for name, binary in ({"runc": "", "nvidia": NVIDIA} if handlers is None else handlers).items()
    }
    config = {
        "containerd": {"defaultRuntimeName": default, "runtimes": runtimes},
        "registry": {"configs": {"mirror.example": {"auth": {"username": "pods", "password": PASSWORD}}}},
        "enableCDI": cdi,
        "padding": "x" * padding,
    }
    status = {1: {1: [{1: "RuntimeReady", 2: ready}]}, 2: entries({"config": json.dumps(config)})}
    return {"Version": lambda request: {2: "containerd", 3: f"v{version}"}, "Status": lambda request: status}


class RefusalError(Exception):
    """Raised by a method to answer with a gRPC error."""


@contextlib.contextmanager
def serving(path, methods, api="runtime.v1"):
    """Serve `methods`, each a function from a request to its answer's fields. Yields the names of those called."""
    calls = []

    def handler(name):
        def answer(request, context):
            calls.append(name)
            try:
                return encode(methods[name](Message(request)))
            except RefusalError as error:
                context.abort(grpc.StatusCode.UNKNOWN, str(error))

        return grpc.unary_unary_rpc_method_handler(answer)

    handlers = {name: handler(name) for name in methods}
    services = [grpc.method_handlers_generic_handler(f"{api}.{kind}Service", handlers) for kind in ("Runtime", "Image")]
    server = grpc.server(ThreadPoolExecutor(2), services)
    path.parent.mkdir(parents=True, exist_ok=True)
    directory = os.open(path.parent, os.O_PATH)  # the whole path may be too long for a socket's address
    server.add_insecure_port(f"unix:/proc/self/fd/{directory}/{path.name}")
    server.start()
    try:
        yield calls
    finally:
        server.stop(0).wait()
        os.close(directory)
