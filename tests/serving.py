"""The real command, serving on a free loopback port for the length of a test."""

import contextlib
import os
import re
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

import psutil
from prometheus_client.parser import text_string_to_metric_families

from tests.forkserver import Forked

COMMAND = [str(Path(sys.executable).with_name("nvidia-gpu-exporter"))]


class Metrics:
    """A scrape, as prometheus-client's parser reads it. Names may leave out `nvidia_smi_`."""

    def __init__(self, text):
        self.text = text
        self.samples = {}
        for family in text_string_to_metric_families(text):
            for sample in family.samples:
                key = (sample.name, frozenset(sample.labels.items()))
                assert key not in self.samples, f"{key} is served twice"
                self.samples[key] = sample.value

    def all(self, metric, /, **labels):
        """The labels and value of each sample that has these labels."""
        names = (metric, f"nvidia_smi_{metric}")
        found = self.samples.items()
        return [(dict(has), value) for (name, has), value in found if name in names and has >= labels.items()]

    def all_named(self, prefix):
        return [key for key in self.samples if key[0].startswith(prefix)]

    def values(self, metric, /, **labels):
        return [value for _, value in self.all(metric, **labels)]

    def by(self, label, metric, /, **labels):
        return {has[label]: value for has, value in self.all(metric, **labels)}

    def one(self, metric, /, **labels):
        (value,) = self.values(metric, **labels)
        return value


class Exporter:
    def __init__(self, process, log_path):
        self.process, self._log_path = process, log_path
        self.url = until(self._find_url)

    @property
    def log(self):
        return self._log_path.read_text()

    @property
    def port(self):
        return int(self.url.rpartition(":")[2])

    def get(self, path, **headers):
        request = urllib.request.Request(self.url + path, headers=headers)
        with urllib.request.urlopen(request, timeout=60) as response:
            return response.read().decode()

    def scrape(self, timeout=None):
        return Metrics(
            self.get("/metrics", **({"X-Prometheus-Scrape-Timeout-Seconds": str(timeout)} if timeout else {}))
        )

    def scrape_until(self, condition):
        return until(lambda: metrics if condition(metrics := self.scrape()) else None)

    def children(self):
        return [child for child in psutil.Process(self.process.pid).children(recursive=True) if alive(child)]

    def _find_url(self):
        assert self.process.poll() is None, self.log
        match = re.search(r"(https?://|address=)(127\.0\.0\.1:\d+)", self.log)  # as we log it, or as Go exporters do
        return match and match[1].replace("address=", "http://") + match[2]


def alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def until(probe, timeout=60):
    """The first true result of `probe`."""
    deadline = time.monotonic() + timeout
    while not (result := probe()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.05)
    return result


@contextlib.contextmanager
def serve(*flags, env=None, command=COMMAND, foreign=False, **popen):
    """This machine's own host is never checked: a test that wants checks names a root, or uses the demo.

    A `foreign` exporter has no host checks to turn off.
    """
    flags = [str(flag) for flag in flags]
    if not foreign and not re.search(r"--host\.root|collect\.host|backend[= ]demo", " ".join(flags)):
        flags.append("--no-collect.host")
    with tempfile.NamedTemporaryFile() as log:
        argv = [*command, "--web.listen-address=127.0.0.1:0", *flags]
        environment = os.environ | (env or {})
        if "PYTEST_CURRENT_TEST" in environment and command is COMMAND and not popen:
            process = Forked(argv, environment, log.name)
        else:
            process = subprocess.Popen(argv, env=environment, stderr=log, **popen)
        try:
            yield Exporter(process, Path(log.name))
        finally:
            process.terminate()
            try:
                process.wait(20)
            finally:
                process.kill()


def refusal(*flags):
    """What the command says when it turns its flags down."""
    result = subprocess.run(
        [*COMMAND, "--web.listen-address=127.0.0.1:0", *flags], capture_output=True, text=True, timeout=60
    )
    assert result.returncode == 2, result.stderr
    assert "Traceback" not in result.stderr
    return result.stderr
