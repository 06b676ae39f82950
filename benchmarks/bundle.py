"""How long a support bundle of a large 8-GPU node takes, and how big it is, with a kernel log that has overflowed."""

import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.host import big_node
from benchmarks.result import Result

_LOG_LINES = 100_000


def run() -> list[Result]:
    with tempfile.TemporaryDirectory() as directory:
        node = big_node(Path(directory, "node"))
        numbers = random.Random(0)  # so that the log does not compress better than a real one
        lines = (
            f"6,{index},{index * 1000},-;pcieport 0000:00:01.0: request {numbers.getrandbits(96):x} has completed\n"
            for index in range(_LOG_LINES)
        )
        node.write("/dev/kmsg", "".join(lines))
        results = []
        for name, flags in {"bundle": [], "bundle --anonymize": ["--anonymize"]}.items():
            archive = Path(directory, f"{len(flags)}.tar.gz")
            argv = [sys.executable, "-m", "exporter", "bundle", str(archive), f"--host.root={node.path}", *flags]
            start = time.perf_counter()
            subprocess.run(argv, check=True, capture_output=True)
            results.append(Result(f"{name}, 8-GPU node", time.perf_counter() - start, "s", at_most=10))
            results.append(Result(f"{name}, size", archive.stat().st_size / 2**20, "MiB", at_most=20))
        return results
