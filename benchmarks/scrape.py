"""What one scrape costs us and the peer, both reading the NVML stand-in with values that move."""

import contextlib
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks import programs
from benchmarks.harness import Scraper, cpu_ms_per_scrape
from benchmarks.programs import Program
from benchmarks.result import Result
from tests.gpu import standin

NVML = "--collect.backend=nvml"
_CACHED = "--collect.interval=5s"
_SOAK = 10_000
_STARTS = 4  # two processes of the same program differ by up to 4 %, for as long as they run
_ROUNDS = 30


def run(peer: Path | None = None) -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as scratch, programs.both(peer) as (ours, other):
        library = standin.build(scratch)
        env = {"LD_LIBRARY_PATH": scratch, "STANDIN_MOVING": "1"}
        yield from _cpu(ours, other, env)
        yield _calls(ours, standin.Nvml(library, Path(scratch)))
        yield from _memory(ours, other, env)


def _one_start(ours: Program, peer: Program, env: dict[str, str]) -> tuple[dict[str, float], dict[str, int]]:
    """Return what a scrape costs each server, and how many series it serves."""
    servers = {
        "fresh": ours.serve(NVML, env=env),
        "peer fresh": peer.serve(NVML, env=env),
        "cached": ours.serve(NVML, _CACHED, env=env),
        "peer cached": peer.serve(NVML, _CACHED, env=env),
        "totals": ours.serve(NVML, "--no-collect.nvlink-per-link", env=env),
        "80": ours.serve(NVML, env=env | {"STANDIN_GPUS": "80"}),
    }
    with contextlib.ExitStack() as running:
        scrapers = {name: Scraper(running.enter_context(server)) for name, server in servers.items()}
        cost = cpu_ms_per_scrape(scrapers, _ROUNDS)
        return cost, {name: len(scraper.metrics().all_named("nvidia_smi_")) for name, scraper in scrapers.items()}


def _cpu(ours: Program, peer: Program, env: dict[str, str]) -> Iterator[Result]:
    starts = [_one_start(ours, peer, env) for _ in range(_STARTS)]
    _, series = starts[0]
    cost = {name: statistics.mean(each[name] for each, _ in starts) for name in series}
    yield Result("scrape: series of 8 GPUs", series["fresh"], "series")
    yield Result("scrape: series of 8 GPUs, with NVLink totals", series["totals"], "series")
    yield Result("scrape: series of 8 GPUs, peer", series["peer fresh"], "series")
    for kind, target in (("fresh", 0.4), ("cached", 0.7)):
        yield Result(f"scrape: CPU, {kind}", cost[kind], "ms")
        yield Result(f"scrape: CPU, {kind}, peer", cost[f"peer {kind}"], "ms")
        yield Result(f"scrape: CPU, {kind} / peer", cost[kind] / cost[f"peer {kind}"], "x", peer.target(target))
    yield Result("scrape: CPU, fresh, with NVLink totals", cost["totals"], "ms")
    yield Result("scrape: CPU, 80 GPUs / 8 GPUs", cost["80"] / cost["fresh"], "x", 10)


def _calls(ours: Program, nvml: standin.Nvml) -> Result:
    with ours.serve(NVML, env=nvml.env) as exporter:
        exporter.scrape_until(lambda metrics: metrics.values("sm_activity_ratio"))
        time.sleep(0.2)
        nvml.take_calls()
        exporter.scrape()
        return Result("scrape: NVML calls per collection", len(nvml.take_calls()), "calls", 220)


def _memory(ours: Program, peer: Program, env: dict[str, str]) -> Iterator[Result]:
    """PSS moves whenever another Python on the machine starts or ends, so both are read at the same moment."""
    with ours.serve(NVML, env=env) as first, peer.serve(NVML, env=env) as second:
        scraper, other = Scraper(first), Scraper(second)
        for _ in range(_SOAK // 10):
            scraper.scrape()
            other.scrape()
        size, peer_size, early = scraper.mib("pss"), other.mib("pss"), scraper.mib("rss")
        for _ in range(_SOAK - _SOAK // 10):
            scraper.scrape()
        growth = scraper.mib("rss") - early
    yield Result("scrape: PSS, child included", size, "MiB", 1.1 * 51)
    yield Result("scrape: PSS, peer", peer_size, "MiB")
    yield Result("scrape: PSS / peer", size / peer_size, "x", peer.target(1.1))
    yield Result("scrape: RSS growth from scrape 1,000 to 10,000", growth, "MiB", 1)
