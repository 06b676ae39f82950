"""The plain rules in a real Prometheus that scrapes the real exporter. Only the `for` durations are left out."""

import contextlib
import re

import pytest
import yaml

from remediator.cluster.alerts import SUMMARIES
from tests.host.node import GPUS, case, healthy
from tests.kernel.lines import xid
from tests.lab.cache import PROJECT
from tests.lab.process import wait_for
from tests.monitoring.prometheus import scraping
from tests.serving import serve
from tools.rules import PLAIN_RULES

pytestmark = pytest.mark.lab


def impatient_rules():
    groups = yaml.safe_load(PLAIN_RULES.read_text())["groups"]
    return [group | {"rules": [rule | {"for": "0s"} for rule in group["rules"] if "alert" in rule]} for group in groups]


def demo(directory, name, *faults, host="--no-collect.host"):
    config = directory / f"{name}.yaml"
    config.write_text(yaml.safe_dump({"version": 1, "faults": list(faults)}))
    return serve("--collect.backend=demo", f"--demo-config={config}", host)


def firing(prometheus, node):
    """Apart from the node's summary, which test_lab_paging.py follows."""
    names = (alert["labels"]["alertname"] for alert in prometheus.alerts() if alert["labels"].get("node") == node)
    return sorted(name for name in names if name not in SUMMARIES)


def expect(prometheus, node, *names):
    def matches():
        assert firing(prometheus, node) == sorted(names), firing(prometheus, node)
        return True

    wait_for(f"{names} on {node}", matches)


def assert_all_rules_ran(prometheus):
    def health():
        return {rule["health"] for group in prometheus.ask("rules")["groups"] for rule in group["rules"]}

    wait_for("every rule to be evaluated without an error", lambda: health() == {"ok"})
    assert "error expanding template" not in str(prometheus.alerts())


def test_two_pods_a_node(tmp_path):
    node, log = healthy(tmp_path / "root"), tmp_path / "kmsg"
    log.touch()
    with contextlib.ExitStack() as stack:
        pods = [
            ("a", demo(tmp_path, "a")),
            ("a", serve("--collect.backend=none", f"--host.root={node.path}", f"--host.kmsg={log}")),
            ("b", demo(tmp_path, "b", {"kind": "lost", "gpu": 3})),
        ]
        targets = [(stack.enter_context(pod), {"node": name}) for name, pod in pods]
        prometheus = stack.enter_context(scraping(tmp_path, targets, impatient_rules()))

        wait_for(
            "the lost GPU",
            lambda: {"NvidiaGpuLost", "NvidiaGpuExporterCollectionFailing"} <= {*firing(prometheus, "b")},
        )
        assert_all_rules_ran(prometheus)
        assert len(prometheus.query('nvidia_host_check_failed{node="a"} == 0')) > 10
        assert firing(prometheus, "a") == []

        node.write("/etc/cdi/nvidia.yaml", case("cdi/stale-driver.yaml"))
        expect(prometheus, "a", "NvidiaHostCdiStale")

        log.write_text(xid(79, pci=GPUS[0].removesuffix(".0")) + "\n")
        lost = "NvidiaGpuXidCritical", "NvidiaHostGpuMissing", "NvidiaHostGpuNeedsReboot"
        expect(prometheus, "a", "NvidiaHostCdiStale", *lost)
        assert_all_rules_ran(prometheus)


def test_one_process_a_machine_as_the_manual_sets_it_up(tmp_path):
    examples = re.findall(r"```yaml\n(.*?)```", (PROJECT / "docs/alerts.md").read_text(), re.DOTALL)
    (job,) = next(yaml.safe_load(text)["scrape_configs"] for text in examples if "scrape_configs" in text)
    with (
        demo(tmp_path, "one", {"kind": "host", "check": "cdi_stale"}, host="--collect.host") as exporter,
        scraping(tmp_path, [(exporter, {})], impatient_rules(), relabel_configs=job["relabel_configs"]) as prometheus,
    ):
        expect(prometheus, "127.0.0.1", "NvidiaHostCdiStale")
        assert_all_rules_ran(prometheus)
        (alert,) = (each for each in prometheus.alerts() if "check" in each["labels"])
        assert alert["annotations"]["summary"].startswith("127.0.0.1: The CDI spec")


def test_an_xid_that_both_pods_report_alerts_once(tmp_path):
    node, log = healthy(tmp_path / "root"), tmp_path / "kmsg"
    with demo(tmp_path, "gpu", {"kind": "xid", "gpu": 1, "xid": 94}) as gpu_pod:
        uuid = gpu_pod.scrape().all("xid_errors_total", xid="94")[0][0]["uuid"]
        log.write_text(f"NVRM: GPU at PCI:0000:f0:00: GPU-{uuid}\n{xid(94, pci='0000:f0:00')}\n")
        with (
            serve("--collect.backend=none", f"--host.root={node.path}", f"--host.kmsg={log}") as host_pod,
            scraping(tmp_path, [(gpu_pod, {"node": "a"}), (host_pod, {"node": "a"})], impatient_rules()) as prometheus,
        ):
            assert len(prometheus.query(f'{{__name__=~".+_xid_last_timestamp_seconds", uuid="{uuid}"}}')) == 2
            expect(prometheus, "a", "NvidiaGpuXidWarning")
            assert len(prometheus.query('count_over_time(ALERTS{alertname="NvidiaGpuXidWarning"}[1h])')) == 1
