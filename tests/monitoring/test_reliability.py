"""The recording rules with the reliability dashboard's queries on top, judged by promtool over ten hours."""

import json

import pytest
import yaml

from tests.lab.process import run
from tests.lab.tools import tool
from tests.monitoring.boards import interpolate, panel
from tests.monitoring.rules import RECORDING_RULES, rendered

pytestmark = pytest.mark.lab

PHASE = "nvidia_remediator_repair_phase_start_timestamp_seconds"


def series(name, values, node="a", cluster="east", **labels):
    """`values` are pairs of a value, or None for no series, and a number of minutes."""
    words = [f"{value}x{minutes - 1}" if value is not None else f"stale _x{minutes - 1}" for value, minutes in values]
    labels = {"cluster": cluster, "node": node, **labels}
    selector = ", ".join(f'{key}="{value}"' for key, value in labels.items() if value)
    return {"series": f"{name}{{{selector}}}", "values": " ".join(words)}


def node(*gpus, bus=None, up=((1, 600),), **labels):
    """A node with these GPUs, each scraped from two pods as during a rollout."""
    return [
        series("up", up, **labels),
        series("nvidia_host_gpus", bus or [(len(gpus), 600)], job="host", **labels),
        *(
            series("nvidia_smi_gpu_up", values, uuid=f"u{number}", pod=pod, **labels)
            for number, values in enumerate(gpus)
            for pod in ("old", "new")
        ),
    ]


WELL = [(1, 600)]
GONE = [(1, 120), (None, 480)]
FENCE = series("nvidia_remediator_node_fence", [(None, 60), (1, 180), (None, 360)], state="Fenced", checks="cdi_stale")
RESET = {"checks": "gpu_needs_reset", "held": "true"}
# Each case has its series, its availability, its GPU hours lost by state and cause, and its mean time to repair.
CASES = {
    "healthy": (node(WELL), 1, {}, 0),
    "healthy, with no cluster label": (node(WELL, cluster=""), 1, {}, 0),
    "absent for 8 hours of 10": (node(GONE, bus=[(1, 120), (0, 480)]), 0.2, {"absent/not_reported": 8}, 0),
    "one of two absent": (node(WELL, GONE, bus=[(2, 120), (1, 480)]), 0.6, {"absent/not_reported": 8}, 0),
    "its node down": (node(GONE, bus=GONE, up=[(1, 120), (0, 480)]), 0.2, {"absent/not_reported": 8}, 0),
    "its node removed": (node(GONE, bus=GONE, up=GONE), 1, {}, 0),
    "replaced": (
        node([(1, 120), (None, 480)], [(None, 180), (1, 420)], bus=WELL),
        0.9,
        {"absent/not_reported": 1},
        3600,
    ),
    "lost for an hour": (node(WELL, [(1, 60), (0, 60), (1, 480)]), 0.95, {"lost/not_answering": 1}, 3600),
    "fenced for 3 hours": ([*node(WELL), FENCE], 0.7, {"fenced/cdi_stale": 3}, 3 * 3600),
    "another cluster's node fenced": (
        [*node(WELL), *node(GONE, cluster="west"), FENCE | {"series": FENCE["series"].replace("east", "west")}],
        1,
        {},
        0,
    ),
    "lost, fenced, repaired and held at once": (
        [
            *node(WELL, [(1, 60), (0, 180), (1, 360)]),
            FENCE,
            series(PHASE, [(None, 120), (1, 60), (None, 420)], phase="Repairing", **RESET),
            series(PHASE, [(None, 180), (1, 120), (None, 300)], phase="Failed", **RESET),
        ],
        0.6,
        {"fenced/cdi_stale": 2, "repair/gpu_needs_reset": 2, "held/gpu_needs_reset": 4},
        4 * 3600,
    ),
    "two outages, and a restart of the exporter": (
        node([(1, 60), (0, 29), (1, 60), (0, 89), (1, 60), (None, 2), (1, 300)]),
        0.8,
        {"lost/not_answering": 118 / 60, "absent/not_reported": 2 / 60},
        59 * 60,
    ),
}


def assert_figures(directory, history, figures, cluster="east"):
    checks = []
    for title, samples in figures.items():
        query = panel("nvidia-gpu-reliability", title)["targets"][0]["expr"]
        query = interpolate(query, node=".*", cluster=cluster, __range="10h", __range_s="36000")
        expected = [{"labels": labels, "value": round(value * 1000)} for labels, value in samples.items()]
        checks.append({"expr": f"round(1000 * ({query}))", "eval_time": "599m", "exp_samples": expected})
    case = {"interval": "1m", "input_series": history, "promql_expr_test": checks}
    (directory / "cases.json").write_text(json.dumps({"rule_files": [str(RECORDING_RULES)], "tests": [case]}))
    assert "SUCCESS" in run(tool("promtool"), "test", "rules", "cases.json", cwd=directory).stdout


@pytest.mark.parametrize("name", CASES)
def test_the_figures_for_a_gpu_that_is(tmp_path, name):
    history, availability, hours, time_to_repair = CASES[name]
    by_cause = {'{{state="{}", cause="{}"}}'.format(*key.split("/")): value for key, value in hours.items()}
    figures = {
        "Availability": {"{}": availability},
        "GPU hours lost": {"{}": sum(hours.values())},
        "GPU hours lost by cause": by_cause or {'{cause="none"}': 0},
        "Mean time to repair": {"{}": time_to_repair},
    }
    assert_figures(tmp_path, history, figures, "east" if "east" in history[0]["series"] else "")


def test_the_chart_ships_the_rules():
    assert yaml.safe_load(RECORDING_RULES.read_text())["groups"] == rendered()["groups"][-1:]


def test_a_repeat_offender_has_two_repairs_in_the_time_range(tmp_path):
    def repaired(serial, run, time):
        return series("nvidia_host_gpu_repair_timestamp_seconds", [(time, 600)], serial=serial, run=run)

    history = [repaired("1", "1", 100), repaired("1", "2", 200), repaired("2", "3", -9000), repaired("2", "4", 300)]
    table = {'{node="a", serial="1"}': 2, '{node="a", serial="2"}': 1}
    assert_figures(tmp_path, history, {"Repeat offenders": {"{}": 1}, "Resets and reboots by GPU": table})
