"""Asks a running container runtime over Kubernetes' Container Runtime Interface (CRI), as the kubelet does.

The serving process and `plan` both ask, and grpcio with protobuf would cost more memory and start-up time than either
can spare. So gRPC's unary call is made with the h2 library, which is imported only when there is a socket to ask.
"""

from exporter.host.cri.status import ask, is_live

__all__ = ["ask", "is_live"]
