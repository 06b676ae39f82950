"""What a node must pass before it returns: the active GPU test, a pod of the user's own, and the limit on repeats."""

from dataclasses import replace
from datetime import timedelta

import pytest

from exporter.config_file import ConfigError
from remediator.cluster import names, nodes, policy, reports
from remediator.cluster.decide import validation
from remediator.cluster.gpurepair import Attempt, Phase
from remediator.cluster.policy import Policy
from remediator.cluster.validation_policy import ValidationPolicy
from tests.cluster.memory.cluster import NAMESPACE, START
from tests.cluster.memory.host import CDI, REBOOT, RESET
from tests.repair import faults
from tests.repair.test_gpu_test import tested  # noqa: F401 (a fixture)

TESTED = Policy(automatic=True, validation=ValidationPolicy(gpu_test_seconds=90))
WITH_POD = Policy(automatic=True, validation=ValidationPolicy(pod_template="nccl"))
OURS = f"/api/v1/namespaces/{NAMESPACE}"
REFUSED = {"phase": "Failed", "reason": "UnexpectedAdmissionError", "message": "no healthy devices"}


def exited(code, reason="Error"):
    ended = {"exitCode": code, "reason": reason, "message": "starting\nOut of bounds values : 3 FAILED\n"}
    return {"phase": "Failed", "containerStatuses": [{"name": "main", "state": {"terminated": ended}}]}


def pods(cluster):
    return cluster.server.request("GET", f"{OURS}/pods")["items"]


def report(cluster, status):
    name = cluster.latest("a").status.validation.pod
    cluster.server.request("PATCH", f"{OURS}/pods/{name}/status", {"status": status})
    return cluster.settle()


@pytest.fixture
def validating(make_cluster):
    """A cluster whose node has been reset, and runs its validation pod."""
    cluster = make_cluster(WITH_POD)
    template = {"spec": {"containers": [{"name": "main", "image": "nccl-tests"}]}}
    cluster.server.request("POST", f"{OURS}/podtemplates", {"metadata": {"name": "nccl"}, "template": template})
    cluster.break_node("a", RESET)
    return cluster.run_until(lambda: pods(cluster))


@pytest.mark.parametrize(
    ("level", "outcome"),
    [(None, "Succeeded"), ("fault", "Failed TestFailed held"), ("unknown", "Failed NotVerified held")],
)
def test_only_a_passed_gpu_test_gives_the_node_back(make_cluster, tested, level, outcome):  # noqa: F811
    cluster = make_cluster(TESTED)
    tested.levels = (None, level)
    if level:
        tested.meanwhile = lambda: faults.xid(cluster.hosts["a"].tree, 79)
    cluster.break_node("a", RESET)
    assert (cluster.settle().outcome("a"), tested.durations) == (outcome, [90])
    if level:
        assert "What was found." in cluster.latest("a").status.message
        assert cluster.alert("a", REBOOT) == "held"
        assert (cluster.settle().ran("a"), cluster.cordoned()) == (["gpu_reset"], ["a"])
        assert cluster.fleet.ledger.failures == ("a",)
        assert bool(cluster.nodes["a"].given_up) == (level == "fault")
        cluster.release("a-1")
    assert cluster.settle().cordoned() == []
    assert not cluster.hosts["a"].engine.report().failures


def test_an_agent_that_knows_no_test_repairs_but_is_not_taken_to_have_run_it(make_cluster, tested, monkeypatch):  # noqa: F811
    as_today = reports.run
    monkeypatch.setattr(reports, "run", lambda record: replace(as_today(record), gpu_test=""))
    cluster = make_cluster(TESTED)
    cluster.break_node("a", RESET)
    assert (cluster.settle().outcome("a"), cluster.ran("a")) == ("Failed NotVerified held", ["gpu_reset"])


def test_a_long_test_moves_the_repairs_deadline(make_cluster):
    cluster = make_cluster(replace(TESTED, validation=ValidationPolicy(gpu_test_seconds=7200)))
    cluster.hosts["a"].stalls = True
    cluster.break_node("a", RESET)
    assert cluster.settle().wait(hours=3).outcome("a") == "Repairing held"
    assert cluster.wait(minutes=10).outcome("a") == "Failed NodeLost held"


def test_a_node_that_stayed_in_service_is_not_loaded(make_cluster):
    cluster = make_cluster(Policy(validation=ValidationPolicy(90, "nccl")))
    cluster.break_node("a", CDI)
    assert (cluster.settle().outcome("a"), cluster.hosts["a"].engine.runs()[0].gpu_test) == ("Succeeded", "")


def test_a_mild_repair_after_a_failed_reset_is_validated():
    mild, reset = Attempt(START), Attempt(START, disruption="drain", outcome="failed")
    assert validation.is_due(mild, [reset])
    assert not validation.is_due(mild, [reset, replace(reset, outcome="succeeded")])
    assert not validation.is_due(replace(reset, repairs=("quarantine",)), [])


def test_the_pod_asks_for_every_gpu_and_its_success_gives_the_node_back(validating):
    (pod,) = pods(validating.settle())
    assert pod["spec"]["containers"][0]["resources"]["limits"] == {"nvidia.com/gpu": "8"}
    assert (pod["spec"]["nodeName"], validating.cordoned()) == ("a", ["a"])
    assert 1790 < pod["spec"]["activeDeadlineSeconds"] <= 1800
    assert (report(validating, {"phase": "Succeeded"}).outcome("a"), validating.cordoned()) == ("Succeeded", [])


def test_a_failed_pod_holds_the_node_with_its_log(validating):
    assert report(validating, exited(1)).outcome("a") == "Failed TestFailed held"
    status = validating.latest("a").status
    assert "(exit status 1). Its log ends: starting Out of bounds values : 3 FAILED" in status.message
    assert (len(pods(validating)), validating.cordoned(), validating.ran("a")) == (1, ["a"], ["gpu_reset"])


@pytest.mark.parametrize(
    "status",
    [exited(3), exited(127), exited(137, "OOMKilled"), {"phase": "Succeeded", "reason": "Terminated"}],
    ids=["could not tell", "no such program", "killed", "stopped by the kubelet"],
)
def test_what_is_no_verdict_on_the_gpus(validating, status):
    assert report(validating, status).outcome("a") == "Failed NotVerified held"


def test_a_pod_that_exits_with_0_because_it_was_deleted_has_not_passed():
    metadata = {"namespace": "n", "name": "p", "uid": "u", "labels": {names.VALIDATES_LABEL: "a"}}
    pod = {"metadata": metadata, "spec": {"containers": []}, "status": {"phase": "Succeeded"}}
    assert nodes.parse_pod(pod).end.succeeded
    assert nodes.parse_pod(pod | {"metadata": metadata | {"deletionTimestamp": "now"}}).end is None


def test_a_pod_that_the_kubelet_refuses_is_made_three_times(validating):
    for number in (2, 3):
        report(validating, REFUSED).run_until(lambda number=number: len(pods(validating)) == number)
    assert report(validating, REFUSED).outcome("a") == "Failed NotVerified held"
    assert "no healthy devices" in validating.latest("a").status.message


@pytest.mark.parametrize(
    ("how", "outcome"), [("deadline", "Failed NotVerified held"), ("cancel", "Cancelled ByRequest")]
)
def test_a_pod_that_does_not_end_is_stopped(validating, how, outcome):
    validating.server.observers.remove(validating._observe)  # which plays the kubelet only for the pods of `add_pod`
    if how == "cancel":
        validating.cancel("a-1")
    assert validating.wait(minutes=31).outcome("a") == outcome
    assert "deletionTimestamp" in pods(validating)[0]["metadata"]


def test_a_pod_that_cannot_be_made_holds_the_node_and_says_why(make_cluster):
    cluster = make_cluster(WITH_POD)
    cluster.break_node("a", RESET)
    assert cluster.run_to("a", Phase.VERIFYING).settle().wait(minutes=31).outcome("a") == "Failed NotVerified held"
    assert 'It cannot be created: podtemplates "nccl" not found' in cluster.latest("a").status.message


def test_a_node_that_offers_no_gpu_gets_no_pod(make_cluster):
    cluster = make_cluster(WITH_POD, gpus=0)
    template = {"spec": {"containers": [{"name": "main"}]}}
    cluster.server.request("POST", f"{OURS}/podtemplates", {"metadata": {"name": "nccl"}, "template": template})
    cluster.break_node("a", RESET)
    assert pods(cluster.settle()) == []
    assert "offers no nvidia.com/* resource" in cluster.latest("a").status.validation.log


def test_a_repeat_offender_is_quarantined_though_its_gpurepairs_are_gone(make_cluster):
    cluster = make_cluster(Policy(automatic=True))
    cluster.hosts["a"].limit_repeats()
    for _ in range(2):
        cluster.break_node("a", RESET)
        cluster.delete_repair(cluster.settle().latest("a").name)
        cluster.settle()
    cluster.break_node("a", RESET)
    assert cluster.settle().outcome("a") == "Failed Quarantined held"
    assert cluster.ran("a") == ["gpu_reset", "gpu_reset", "quarantine"]
    assert "repeat offender" in cluster.latest("a").status.attempts[0].steps[0].detail


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("gpuTest: {duration: 25h}", "gpuTest: duration"),
        ("pod: {timeout: 0s}", "every wait has a deadline"),
        ("pod: {template: ../secrets/token}", "name of a PodTemplate"),
        ("pod: {spec: {containers: []}}", "would never run"),
    ],
)
def test_a_wrong_policy_is_refused(tmp_path, text, named):
    (tmp_path / "policy").write_text(f"version: 1\nvalidation: {{{text}}}")
    with pytest.raises(ConfigError, match=named):
        policy.load(tmp_path / "policy")


def test_the_policy_is_read(tmp_path):
    text = "version: 1\nvalidation: {gpuTest: {enabled: true, duration: 5m}, pod: {template: nccl, timeout: 1h}}"
    (tmp_path / "policy").write_text(text)
    assert policy.load(tmp_path / "policy").validation == ValidationPolicy(300, "nccl", timedelta(hours=1))
