"""What the host checks cost: a pass over a big node, the memory of the process, and a scrape while a pass hangs."""

import statistics
import tempfile
import threading
import time
from pathlib import Path
from unittest import mock

import psutil

from benchmarks.result import Result
from exporter import monitor
from exporter.checks.report import evaluate
from exporter.host.gather import Settings, gather
from exporter.host.root import Root
from exporter.metrics.host import families, kernel_families
from exporter.metrics.text import render
from tests.host.node import DRIVER, H100, KERNEL, LIB, Node, case, healthy
from tests.serving import serve


def run() -> list[Result]:
    with tempfile.TemporaryDirectory() as directory:
        node = big_node(Path(directory))
        return [*_passes(node), _scrape_while_stuck(node), _memory(node)]


def big_node(path: Path) -> Node:
    """8 GPUs in 400 PCI functions, 2,500 packages, 6,500 modules, a 65 MB driver and 80 files in the CDI spec."""
    node = healthy(path)
    node.nvswitches()
    for number in range(6):
        node.gpu(f"0000:a{number}:00.0", H100)
    for number in range(391):
        node.gpu(f"0001:{number // 8:02x}:00.{number % 8}", 0x09A2, "", vendor=0x8086, pci_class=0x088000)
    stanza = "Package: p{}\nStatus: install ok installed\nVersion: 1.0-1\nDescription: -\n" + f" {'text ' * 12}\n" * 14
    node.packages |= {number: stanza.format(number) for number in range(2500)}
    node.package("dkms", "3.0.11-1")
    modules = f"/usr/lib/modules/{KERNEL}"
    module = node.at(f"{modules}/updates/dkms/nvidia.ko")
    module.write_bytes(bytes(65 << 20) + module.read_bytes())
    index = "".join(
        f"kernel/drivers/m{number}.ko.zst: kernel/lib/a.ko.zst kernel/lib/b.ko.zst\n" for number in range(6500)
    )
    node.write(f"{modules}/modules.dep", index + "updates/dkms/nvidia.ko:\n")
    mounts = [f"{LIB}/libnvidia-{number}.so.{DRIVER}" for number in range(80)]
    for mount in mounts:
        node.write(mount)
    entries = "".join(f"    - hostPath: {mount}\n      containerPath: {mount}\n" for mount in mounts)
    node.write("/etc/cdi/nvidia.yaml", case("cdi/fresh.yaml") + entries)
    for number in range(500):
        node.write(f"/dev/tty{number}")
    return node


def _passes(node: Node) -> list[Result]:
    root, settings = Root(node.path), Settings(node.path)
    costs = []
    for _ in range(51):
        began = time.thread_time()
        report = evaluate(gather(root, settings, None))
        costs.append((time.thread_time() - began) * 1000)
        assert {verdict.status for verdict in report.verdicts} == {"pass", "skip"}
    return [
        Result("host: CPU of the first pass", costs[0], "ms"),
        Result("host: CPU of a pass over an unchanged node", statistics.median(costs[1:]), "ms", at_most=20),
    ]


def _scrape_while_stuck(node: Node) -> Result:
    watcher = monitor.Monitor(Settings(node.path), interval=0.05)
    stuck, release = threading.Event(), threading.Event()

    def hang(*arguments):
        stuck.set()
        release.wait()
        return gather(*arguments)

    def slowest_scrape() -> float:
        costs = []
        for _ in range(200):
            began = time.perf_counter()
            render([*families(watcher.report()), *kernel_families(watcher.report(), watcher.kernel_log())])
            costs.append((time.perf_counter() - began) * 1000)
        return max(costs)

    watcher.start()
    try:
        with mock.patch.object(monitor, "gather", hang):
            stuck.wait()
            return Result("host: slowest of 200 renderings while a pass hangs", slowest_scrape(), "ms", at_most=100)
    finally:
        watcher.stop()
        release.set()


def _memory(node: Node) -> Result:
    with serve("--collect.backend=none", f"--host.root={node.path}") as exporter:
        exporter.scrape_until(lambda metrics: metrics.values("nvidia_host_check_failed"))
        for _ in range(100):
            exporter.get("/metrics")
        resident = psutil.Process(exporter.process.pid).memory_info().rss
    return Result("host: memory of the serving process", resident / 2**20, "MiB", at_most=50)
