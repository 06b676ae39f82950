"""What a whole node costs in real time: both pods, scraped every 15 s, beside the peer's two.

The same minutes also time the scrapes of a slow driver, since only real time shows how often slow values are read.
"""

import contextlib
import os
import statistics
import tempfile
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from benchmarks import programs
from benchmarks.harness import Scraper
from benchmarks.host import big_node
from benchmarks.programs import Program
from benchmarks.result import Result
from benchmarks.scrape import NVML
from tests.gpu import standin
from tests.host import cri_server
from tests.host.node import Node
from tests.host.server import Server

_SCRAPE_SECONDS = 15
_SCRAPES = 24  # six minutes, in which each slow value of a GPU is read twice, and the PCIe links once
_AS_IF_LIVE = "from exporter.host.health import guarded; guarded.is_live = lambda root: True"
"""A real node's RDMA ports are read by a child process, which a copied tree would be spared."""
_IPMITOOL = "#!/bin/sh\necho 'Sensor 1 | 30h | ok | 7.1 | Presence detected'\n"


def run(peer: Path | None = None) -> Iterator[Result]:
    with contextlib.ExitStack() as running:
        scratch = Path(running.enter_context(tempfile.TemporaryDirectory()))
        ours, other = running.enter_context(programs.both(peer))
        standin.build(scratch)
        env = {"LD_LIBRARY_PATH": str(scratch), "STANDIN_MOVING": "1"}
        slow = env | {"STANDIN_DELAY": "200"}
        node = _hgx(scratch / "root")
        running.enter_context(cri_server.serving(node.at("/run/containerd/containerd.sock"), cri_server.containerd()))
        ipmitool = scratch / "ipmitool"
        ipmitool.write_text(_IPMITOOL)
        ipmitool.chmod(0o755)

        def host_pod(program: Program, log: Path, *flags: str):
            os.mkfifo(log)  # with a quiet writer it is waited for as /dev/kmsg is
            running.callback(os.close, os.open(log, os.O_RDWR))
            return program.serve("--collect.backend=none", f"--host.root={node.path}", f"--host.kmsg={log}", *flags)

        bmc = ("--host.bmc", f"--host.ipmitool-command={ipmitool}")
        servers = {
            "gpu": ours.serve(NVML, env=env),
            "peer gpu": other.serve(NVML, env=env),
            "slow": ours.serve(NVML, env=slow),
            "peer slow": other.serve(NVML, env=slow),
            "host": host_pod(ours.after(_AS_IF_LIVE), scratch / "kmsg", *bmc),
        }
        if not other.foreign:
            servers["peer host"] = host_pod(other, scratch / "peer-kmsg")
        exporters = {name: running.enter_context(server) for name, server in servers.items()}
        exporters["host"].scrape_until(lambda metrics: metrics.values("nvidia_host_bmc_sensor_state"))
        scrapers = {name: Scraper(exporter) for name, exporter in exporters.items()}
        cpu, wall = _watch(scrapers)
        checks = scrapers["host"].metrics()
        memory = {name: scraper.mib("rss") for name, scraper in scrapers.items()}

    yield Result("node: host checks that pass", checks.values("nvidia_host_check_failed").count(0), "checks")
    unwell = sum(checks.values("nvidia_host_check_failed") + checks.values("nvidia_host_check_unknown"))
    yield Result("node: host checks that fail or are unknown", unwell, "checks", 0)
    for name in ("gpu", "host", "peer gpu", "peer host"):
        if name in cpu:
            yield Result(f"node: CPU a minute, {name} pod", cpu[name], "ms")
    both = (cpu["gpu"] + cpu["host"]) / (cpu["peer gpu"] + cpu.get("peer host", 0))
    yield Result("node: CPU a minute, both pods / peer", both, "x", other.target(0.55))
    yield Result("node: scrape of a slow driver", wall["slow"], "ms")
    yield Result("node: scrape of a slow driver, peer", wall["peer slow"], "ms")
    yield Result("node: scrape of a slow driver / peer", wall["slow"] / wall["peer slow"], "x", other.target(0.5))
    yield Result("node: the same in CPU time, which waits for no core", cpu["slow"] / cpu["peer slow"], "x")
    yield Result("node: RSS of the host pod", memory["host"], "MiB", 1.1 * 44)
    if "peer host" in memory:
        yield Result("node: RSS of the host pod, peer", memory["peer host"], "MiB")


def _hgx(path: Path) -> Node:
    """Return the big node with each of its 8 GPUs behind a PCIe switch, beside an InfiniBand adapter."""
    node = big_node(path)
    node.remove(*(f"/sys/bus/pci/devices/{gpu.address}" for gpu in node.facts().pci.gpus))
    server = Server(node).rails(8)
    server.edac()
    server.nvme()
    server.mounts("/ rw ext4 /dev/nvme0n1p1 rw")
    for address in server.folders:
        server.aer(address)
    node.device_plugin()
    return node


def _watch(scrapers: Mapping[str, Scraper]) -> tuple[dict[str, float], dict[str, float]]:
    """Return each server's CPU time a minute, and the mean wall time of its scrapes. Both are in milliseconds."""
    for _ in range(3):  # the first scrapes lay out the text
        for scraper in scrapers.values():
            scraper.scrape()
        time.sleep(0.2)
    before = {name: scraper.cpu_ms() for name, scraper in scrapers.items()}
    walls: dict[str, list[float]] = {name: [] for name in scrapers}
    due = time.monotonic()
    for _ in range(_SCRAPES):
        for name, scraper in scrapers.items():
            began = time.monotonic()
            scraper.scrape()
            walls[name].append((time.monotonic() - began) * 1000)
            due += _SCRAPE_SECONDS / len(scrapers)
            time.sleep(max(due - time.monotonic(), 0))
    minutes = _SCRAPES * _SCRAPE_SECONDS / 60
    cpu = {name: (scraper.cpu_ms() - before[name]) / minutes for name, scraper in scrapers.items()}
    return cpu, {name: statistics.mean(each) for name, each in walls.items()}
