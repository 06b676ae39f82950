"""The dashboards' queries, asked of a real Prometheus that scrapes a healthy and a broken demo node.

Each node is scraped as two pods, as during a rollout, which must neither fail a join nor double a figure.
The healthy node serves NVLink totals, and the other a series for each link.
"""

import re
import time

import pytest
import yaml

from tests.cluster.scrape_target import controller_metrics
from tests.lab.process import wait_for
from tests.monitoring.boards import BOARDS, columns, interpolate, panel, panels
from tests.monitoring.prometheus import scraping
from tests.monitoring.rules import RECORDING_RULES
from tests.serving import serve

pytestmark = pytest.mark.lab

FAULTS = [
    {"kind": "lost", "gpu": 3},
    {"kind": "xid", "gpu": 1, "xid": 94},
    {"kind": "thermal", "gpu": 2},
    {"kind": "host", "check": "cdi_stale"},
    {"kind": "host", "check": "rdma_port_down"},
    {"kind": "host", "check": "gpu_needs_reset"},
]
PANELS = [pytest.param(one, id=f"{uid}/{one['title']}") for uid, board in BOARDS.items() for one in panels(board)]


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    directory = tmp_path_factory.mktemp("prometheus")
    (directory / "broken.yaml").write_text(yaml.safe_dump({"version": 1, "faults": FAULTS}))
    with (
        serve("--collect.backend=demo", "--no-collect.nvlink-per-link") as well,
        serve("--collect.backend=demo", f"--demo-config={directory / 'broken.yaml'}") as broken,
        controller_metrics() as repairs,
    ):
        targets = [
            (exporter, {"node": node, "namespace": "monitoring", "pod": pod, "instance": f"{node}-{pod}"})
            for node, exporter in (("well", well), ("broken", broken))
            for pod in ("old", "new")
        ]
        recorded = yaml.safe_load(RECORDING_RULES.read_text())["groups"][0] | {"interval": "1s"}
        with scraping(directory, [*targets, (repairs, {})], [recorded], honor_labels=True) as prometheus:
            wait_for("the recording rules", lambda: len(prometheus.query("node:nvidia_gpus_available:count")) == 2)
            yield prometheus


def gpu_choices(prometheus, node):
    """The GPU variable's options, address to UUID, found as Grafana finds them."""
    chooser = BOARDS["nvidia-gpu-detail"]["templating"]["list"][-1]
    found = prometheus.query(interpolate(chooser["query"].removeprefix("query_result"), node=node))
    lines = [", ".join(f'{name}="{value}"' for name, value in sorted(labels.items())) for labels, _ in found]
    matches = [re.search(chooser["regex"].strip("/").replace("(?<", "(?P<"), line) for line in lines]
    return dict(sorted((match["text"], match["value"]) for match in matches))


def first_query(prometheus, uid, title, **variables):
    return prometheus.query(interpolate(panel(uid, title)["targets"][0]["expr"], **variables))


def test_the_variables_offer_every_node_and_gpu(prometheus):
    for board in BOARDS.values():
        query = interpolate(board["templating"]["list"][2]["query"])
        selector, label = re.fullmatch(r"label_values\((.+), (\w+)\)", query).groups()
        assert prometheus.ask(f"label/{label}/values", **{"match[]": selector}) == ["broken", "well"]
    assert len(gpu_choices(prometheus, "broken")) == 8


@pytest.mark.parametrize("node", ["well", "broken"])
@pytest.mark.parametrize("one", PANELS)
def test_every_query_returns_data_with_the_labels_that_its_legend_needs(prometheus, one, node):
    gpu = next(iter(gpu_choices(prometheus, node).values()))
    for target in one["targets"]:
        query = interpolate(target["expr"], node=node, gpu=gpu)
        if target.get("instant"):
            found = prometheus.ask("query", query=query)["result"]
        else:
            found = prometheus.ask("query_range", query=query, start=time.time() - 60, end=time.time(), step=1)[
                "result"
            ]
        assert found, query
        assert one["type"] != "stat" or len(found) == 1
        for series in found:
            assert set(re.findall(r"{{(\w+)}}", target.get("legendFormat", ""))) <= series["metric"].keys()


@pytest.mark.parametrize("one", [param for param in PANELS if param.values[0]["type"] == "table"])
def test_every_column_of_a_table_gets_filled(prometheus, one):
    filled = {"Value", "user", "partition"}  # only a Slurm job has those; see test_dashboard_cases.py
    for target in one["targets"]:
        for labels, _ in prometheus.query(interpolate(target["expr"], node=".*", gpu=".*")):
            filled |= {*labels, f"Value #{target['refId']}"}
    assert columns(one).keys() <= filled


def test_the_fleet_names_the_broken_node_and_why(prometheus):
    def ask(title, node=".*"):
        return first_query(prometheus, "nvidia-gpu-fleet", title, node=node)

    figures = {"Broken nodes": 1, "Degraded nodes": 0, "Lost GPUs": 1, "Working GPUs": 15, "GPU nodes": 2}
    assert {title: ask(title)[0][1] for title in figures} == figures
    assert {(labels["node"], labels["problem"]): severity for labels, severity in ask("What is wrong")} == {
        ("broken", "cdi_stale"): 2,
        ("broken", "rdma_port_down"): 2,
        ("broken", "gpu_needs_reset"): 2,
        ("broken", "gpu_lost"): 2,
        ("broken", "thermal_slowdown"): 1,
        ("broken", "thermal_margin"): 1,
    }
    xids = {labels["xid"]: (labels["node"], when / 1000) for labels, when in ask("Recent Xids")}
    assert xids["94"] == ("broken", pytest.approx(time.time(), abs=900))


def test_healthy_is_told_from_not_scraped(prometheus):
    for title, label, text in ("What is wrong", "problem", "none"), ("Recent Xids", "description", "No Xid"):
        ((labels, value),) = first_query(prometheus, "nvidia-gpu-node", title, node="well")
        assert (labels[label].startswith(text), value) == (True, 0)
        assert first_query(prometheus, "nvidia-gpu-node", title, node="unheard-of") == []
    assert first_query(prometheus, "nvidia-gpu-fleet", "Broken nodes", node="unheard-of") == []


def test_a_lost_gpu_keeps_its_row(prometheus):
    assert sorted(up for _, up in first_query(prometheus, "nvidia-gpu-node", "GPUs", node="broken")) == [0] + [1] * 7


def test_the_workloads_add_up_and_name_the_pods_that_were_hit(prometheus):
    def ask(title, node="well", **variables):
        return first_query(prometheus, "nvidia-gpu-workloads", title, node=node, **variables)

    mig_share = (40192 + 20096 + 9984) / 81559
    assert ask("GPUs held")[0][1] == pytest.approx(7 + mig_share)  # two pods share one of the seven
    assert ask("GPUs held", namespace="research")[0][1] == 5
    assert ask("Held but idle")[0][1] == 1
    hours = {labels["pod"]: value for labels, value in ask("By pod")}
    assert hours["llm-pretrain-0"] == pytest.approx(8 * hours["embed-5d8b4"])
    hit = {(labels.get("pod"), labels["fault"]) for labels, _ in ask("Pods on a GPU when it faulted", node="broken")}
    assert hit >= {("llm-pretrain-0", "GPU lost"), ("llm-pretrain-0", "Xid 94")}
    assert {pod for pod, _ in hit} == {"llm-pretrain-0"}
