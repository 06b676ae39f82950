"""A stand-in device plugin, run inside the lab node: it offers its arguments as `nvidia.com/gpu` devices."""

import sys
import threading

import grpc

from tests.pods.wire import field, server

DIRECTORY = "/var/lib/kubelet/device-plugins"


def list_and_watch(request, context):
    yield b"".join(field(1, field(1, device), field(2, "Healthy")) for device in sys.argv[1:])
    threading.Event().wait()


if __name__ == "__main__":
    with server(
        f"{DIRECTORY}/nvidia-gpu.sock",
        "v1beta1.DevicePlugin",
        GetDevicePluginOptions=lambda request, context: b"",
        ListAndWatch=list_and_watch,
        Allocate=lambda request, context: field(1),  # the kubelet asks for one container at a time
    ):
        channel = grpc.insecure_channel(f"unix:{DIRECTORY}/kubelet.sock", [("grpc.default_authority", "localhost")])
        request = field(1, "v1beta1") + field(2, "nvidia-gpu.sock") + field(3, "nvidia.com/gpu")
        channel.unary_unary("/v1beta1.Registration/Register")(request, timeout=60, wait_for_ready=True)
        threading.Event().wait()
