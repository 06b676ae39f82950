"""How many samples each rule reads in one evaluation, in a fleet of nodes like the demo's.

A real Prometheus counts the series that each selector matches on one node. Its own statistics
would not do: they need a week of history, and leave out what is read inside a subquery.
"""

import re

import yaml

from tests.lab.process import wait_for
from tests.monitoring import rules
from tests.monitoring.prometheus import scraping
from tests.serving import serve

NODES = 500
MOST = 1_000_000
_SCRAPE = "15s"
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_WINDOW = r"(?:\[(\w+)(?::(\w+))?\])?"
_SELECTOR_OR_BRACKET = re.compile(rf'"[^"]*"|((?:nvidia_\w+|node:[\w:]+|\bup\b)(?:{{[^}}]*}})?|[()]){_WINDOW}')


def by_rule(directory):
    """Return the samples of every rule: with a series for each NVLink, and with totals."""
    groups = rules.rendered(rules.switched(rules.sources(), enabled=True))["groups"]
    recorded = yaml.safe_load(rules.RECORDING_RULES.read_text())["groups"][0] | {"interval": "1s"}
    with (
        serve("--collect.backend=demo") as links,
        serve("--collect.backend=demo", "--no-collect.nvlink-per-link") as totals,
    ):
        nodes = {"links": links, "totals": totals}
        with scraping(directory, [(each, {"node": name}) for name, each in nodes.items()], [recorded]) as prometheus:
            wait_for("the recording rules", lambda: len(prometheus.query("node:nvidia_gpus_available:count")) == 2)
            queries = {rule.get("alert") or rule["record"]: rule["expr"] for group in groups for rule in group["rules"]}

            def in_fleet(query, node):
                return NODES * count(query, lambda selector: _series(prometheus, selector, node))

            return [{name: in_fleet(query, node) for name, query in queries.items()} for node in nodes]


def count(query, series_of):
    """Return the samples that a query reads. `series_of` tells how many series a selector matches."""
    sums = [0]  # one for each bracket that is open
    for token, window, step in _SELECTOR_OR_BRACKET.findall(query):
        if token == "(":
            sums.append(0)
        elif token:
            samples = sums.pop() if token == ")" else series_of(token)
            sums[-1] += samples * (_seconds(window) // _seconds(step or _SCRAPE) if window else 1)
    (total,) = sums
    return total


def _seconds(duration):
    return int(duration[:-1]) * _SECONDS[duration[-1]]


def _series(prometheus, selector, node):
    return sum(labels.get("node") == node for labels, _ in prometheus.query(selector))
