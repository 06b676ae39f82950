"""How many samples the costliest rule makes Prometheus read in a fleet of 500 nodes."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.result import Result
from tests.monitoring import samples


def run() -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as scratch:
        counts = samples.by_rule(Path(scratch))
    for mode, by_rule in zip(("per link", "with totals"), counts, strict=True):
        costliest = max(by_rule, key=by_rule.get)
        yield Result(
            f"rules: most samples {mode}, {costliest}", by_rule[costliest] / 1e6, "million", samples.MOST / 1e6
        )
        yield Result(f"rules: samples of all rules together, {mode}", sum(by_rule.values()) / 1e6, "million")
