"""The stages of the test, in their order."""

from typing import NamedTuple

QUICK_SECONDS = 60.0
LONGEST_SECONDS = 24 * 3600.0
TIMEOUT_SECONDS = 120.0


class Stage(NamedTuple):
    title: str
    share: float = 0  # of the test's duration
    unit: str = ""  # of its speed
    scale: float = 1


STAGES = {
    "start": Stage("starting CUDA"),
    "memory": Stage("memory", 0.35, "GB/s", 1e9),
    "fp32": Stage("FP32 arithmetic", 0.2, "TFLOPS", 1e12),
    "fp64": Stage("FP64 arithmetic", 0.1, "TFLOPS", 1e12),
    "tensor": Stage("tensor arithmetic", 0.25, "TFLOPS", 1e12),
    "host": Stage("host copies", 0.05, "GB/s", 1e9),
    "peer": Stage("peer copies", 0.05, "GB/s", 1e9),
}
