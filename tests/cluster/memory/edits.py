"""What people do to our objects with kubectl. Each edit takes the cluster and a GpuRepair, and spoils one thing."""

import json

from remediator.cluster import fleet, names
from tests.cluster.memory.cluster import FLEET, REPAIRS


def _node(**changes):
    return lambda cluster, repair: cluster.change_node(repair.node, **changes)


def _repair(body, part=""):
    return lambda cluster, repair: cluster.server.request("PATCH", f"{REPAIRS}/{repair.name}{part}", body)


def _status(**fields):
    return _repair({"status": fields}, "/status")


def _ledger(data):
    return lambda cluster, _: cluster.server.request("PATCH", FLEET, {"data": data})


def _empty_the_lists(cluster, _):
    ledger = json.loads(fleet.data(cluster.fleet.ledger)["ledger.json"]) | {"slots": [], "fences": {}}
    cluster.server.request("PATCH", FLEET, {"data": {"ledger.json": json.dumps(ledger)}})


def _delete_by_force(cluster, repair):
    _repair({"metadata": {"finalizers": None}})(cluster, repair)
    if repair.name in cluster.repairs:
        cluster.delete_repair(repair.name)


def _register_again(cluster, repair):
    labels = dict.fromkeys(cluster.nodes[repair.node].operator_labels, "true")
    roles = {key: value for key, value in cluster.labels(repair.node).items() if key.startswith("node-role")}
    cluster.delete_node(repair.node, keep_machine=True)
    cluster.run_for(1).add_node(repair.node, labels=labels | roles)


OF_THE_NODE = {
    "hold removed": _node(annotations={names.HOLD: None}),
    "hold spoilt": _node(annotations={names.HOLD: "{"}),
    "ticket removed": _node(annotations={names.TICKET: None, names.FENCE_TICKET: None}),
    "hold and ticket removed": _node(annotations={names.HOLD: None, names.TICKET: None}),
    "taint removed": _node(taints=None),
    "node made again": _register_again,
}
OF_THE_REPAIR = {
    "label removed": _repair({"metadata": {"labels": None}}),
    "finalizer removed": _repair({"metadata": {"finalizers": None}}),
    "attempts removed": _status(attempts=None),
    "held removed": _status(held=None),
    "status removed": _repair({"status": None}, "/status"),
    "phase set to Succeeded": _status(phase="Succeeded"),
    "phase set to Repairing": _status(phase="Repairing"),
    "deleted by force": _delete_by_force,
}
OF_THE_LEDGER = {
    "data removed": _ledger(None),
    "not JSON": _ledger({"ledger.json": "slots: none"}),
    "lists emptied": _empty_the_lists,
    "ledger deleted": lambda cluster, _: cluster.server.request("DELETE", FLEET),
}
EDITS = OF_THE_NODE | OF_THE_REPAIR | OF_THE_LEDGER
