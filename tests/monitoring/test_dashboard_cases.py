"""What the dashboards say of histories that the demo cannot play in a test's time, judged by promtool."""

import json

import pytest

from exporter.pods.claims import Job
from tests.lab.process import run
from tests.lab.tools import tool
from tests.monitoring.boards import interpolate, panel
from tests.monitoring.scenarios import GPU, GPU_POD, series

pytestmark = pytest.mark.lab

ANSWERING = series("nvidia_smi_gpu_allocations_last_collect_success", GPU_POD, 1)
WORKING = series("nvidia_smi_gpu_up", GPU, 1)


def query(board, title, **variables):
    return interpolate(panel(f"nvidia-gpu-{board}", title)["targets"][0]["expr"], node=".*", gpu=".*", **variables)


def assert_answers(directory, history, answers):
    """`answers` are the values of each query after an hour, by their labels."""
    checks = [
        {"expr": text, "eval_time": "1h", "exp_samples": [{"labels": key, "value": found[key]} for key in found]}
        for text, found in answers.items()
    ]
    case = {"interval": "1m", "input_series": history, "promql_expr_test": checks}
    (directory / "cases.json").write_text(json.dumps({"tests": [case]}))
    assert "SUCCESS" in run(tool("promtool"), "test", "rules", "cases.json", cwd=directory).stdout


def test_a_cluster_without_gpu_pods_is_told_from_one_without_attribution(tmp_path):
    figures = {"GPUs held": 0, "GPUs' worth used": 0, "Held but idle": 0, "Free GPUs": 1}
    answers = {query("workloads", title): {"{}": value} for title, value in figures.items()}
    assert_answers(tmp_path, [ANSWERING, WORKING], answers)
    assert_answers(tmp_path, [WORKING], {text: {} for text in answers})


def test_a_slurm_job_is_counted_and_named_like_a_pod(tmp_path):
    job = Job("physics", "job-12", "12", "user1", "physics", "train")._asdict() | {"resource": "gres/gpu"}
    busy = series("nvidia_smi_utilization_gpu_ratio", GPU, 0.5)
    history = [ANSWERING, WORKING, busy, series("nvidia_smi_gpu_allocation_info", GPU, 1, **job)]
    figures = {"GPUs held": 1, "GPUs' worth used": 0.5, "Held but idle": 0, "Free GPUs": 0}
    answers = {query("workloads", title): {"{}": value} for title, value in figures.items()}
    row = '{namespace="physics", pod="job-12", user="user1", partition="train", node="a", uuid="u0"}'
    assert_answers(tmp_path, history, answers | {query("workloads", "Pods now"): {row: 1}})


def test_a_pod_that_a_fault_killed_between_two_steps_is_named(tmp_path):
    history = [
        series("nvidia_smi_gpu_allocation_info", GPU, "1x21 stale", namespace="team", pod="victim"),
        series("nvidia_smi_xid_last_timestamp_seconds", GPU, "_x23 1380x60", xid="79"),
    ]
    hit = query("workloads", "Pods on a GPU when it faulted", __interval="10m", __interval_ms="600000")
    assert_answers(tmp_path, history, {f"group by (pod, fault) ({hit})": {'{pod="victim", fault="Xid 79"}': 1}})


@pytest.mark.parametrize(("alert", "problem"), [("NvlinkDown", "nvlink_down"), ("PcieLinkNarrow", "pcie_link_narrow")])
def test_a_gpu_with_a_bad_link_is_not_called_healthy(tmp_path, alert, problem):
    firing = series("ALERTS", GPU, 1, alertname=f"NvidiaGpu{alert}", alertstate="firing")
    tables = [f"max by (problem) ({query(board, 'What is wrong')})" for board in ("fleet", "detail")]
    assert_answers(tmp_path, [WORKING, firing], {text: {f'{{problem="{problem}"}}': 1} for text in tables})
