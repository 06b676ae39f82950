"""A real Prometheus on loopback that scrapes exporters every second."""

import contextlib
import json
import urllib.error
import urllib.parse
import urllib.request

from tests.lab.process import free_port, serving, wait_for
from tests.lab.tools import tool


class Prometheus:
    def __init__(self, address):
        self._address = address

    def ask(self, path, **parameters):
        url = f"http://{self._address}/api/v1/{path}?{urllib.parse.urlencode(parameters)}"
        try:
            with urllib.request.urlopen(url, timeout=30) as response:
                return json.load(response)["data"]
        except urllib.error.HTTPError as error:
            raise AssertionError(f"{error.read().decode()} for {parameters}") from None

    def query(self, expression):
        """The labels and value of each series."""
        return [(one["metric"], float(one["value"][1])) for one in self.ask("query", query=expression)["result"]]

    def alerts(self):
        """Pending and firing alike."""
        return self.ask("alerts")["alerts"]


@contextlib.contextmanager
def running(directory, targets, rule_groups, job, *flags, **sections):
    """`targets` are pairs of a port and its labels. `job` adds to the job, and `sections` to the config."""
    static = [{"targets": [f"127.0.0.1:{port}"], "labels": labels} for port, labels in targets]
    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": ["rules.json"],
        "scrape_configs": [{"job_name": "nvidia", "static_configs": static, **job}],
    }
    (directory / "rules.json").write_text(json.dumps({"groups": rule_groups}))
    (directory / "prometheus.json").write_text(json.dumps(config | sections))
    address = f"127.0.0.1:{free_port()}"
    # Left to itself, Debian's build stores under /var/lib, where each test would find the series of the one before.
    flags += ("--config.file=prometheus.json", "--storage.tsdb.path=tsdb", f"--web.listen-address={address}")
    with serving(tool("prometheus"), *flags, log=directory / "prometheus.log", cwd=directory):
        prometheus = Prometheus(address)
        wait_for("Prometheus", lambda: prometheus.query("vector(1)"))
        yield prometheus


@contextlib.contextmanager
def scraping(directory, targets, rule_groups=(), **settings):
    """`targets` are pairs of an exporter from tests.serving and its target labels. `settings` are the job's."""
    ports = [(exporter.port, labels) for exporter, labels in targets]
    with running(directory, ports, rule_groups, settings) as prometheus:
        wait_for("three scrapes of each", lambda: len(prometheus.query("sum_over_time(up[1h]) > 2")) == len(ports))
        yield prometheus
