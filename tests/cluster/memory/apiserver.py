"""The part of Kubernetes' API server that the remediator relies on, in memory.

A stored object is never changed in place: each write makes a new one, with a new resourceVersion. When you teach this
server something new, add it to test_api_contract.py, which the lab also runs against the real server.
"""

import copy
import functools
import itertools
import re
from collections import defaultdict
from dataclasses import dataclass

from remediator.cluster.api import JSON_PATCH, MERGE, STRATEGIC

_PATH = re.compile(
    r"/(?:api/v1|apis/[^/]+/[^/]+)(?:/namespaces/(?P<namespace>[^/]+))?"
    r"/(?P<resource>[a-z]+)(?:/(?P<name>[^/]+)(?:/(?P<part>status|eviction))?)?"
)
_FIRST_VERSION = 1000
_REPAIR_DEFAULTS = {"phase": "Pending", "round": 1}  # from the chart's CRD


class StatusError(Exception):
    """A refusal. `body` is the Status object that the server answers with."""

    def __init__(self, code, message, causes=()):
        super().__init__(message)
        self.code = code
        self.body = {"kind": "Status", "code": code, "message": message, "details": {"causes": list(causes)}}


@dataclass(frozen=True)
class Change:
    """One write. `old` is None for a creation, and `new` for a deletion."""

    version: int
    resource: str
    old: dict | None
    new: dict | None


class ApiServer:
    def __init__(self, now):
        self.version = self.oldest_version = _FIRST_VERSION
        self.objects = defaultdict(dict)  # by resource, then by namespace and name
        self.changes = []
        self.observers = []  # Each is called with every Change.
        self._now, self._uids = now, itertools.count(1)

    def request(self, method, path, body=None, kind=MERGE, query=None):
        """Answer one request. Raises StatusError."""
        namespace, resource, name, part = _PATH.fullmatch(path).groups("")
        if not name:
            if method == "POST":
                return self._create(resource, namespace, body)
            return self._list(path, query or {})
        item = self.objects[resource].get((namespace, name))
        if item is None:
            raise StatusError(404, f'{resource} "{name}" not found')
        match method, part:
            case "GET", _:
                return item
            case "PATCH", _:
                return self._patch(resource, item, part, body, kind)
            case "DELETE", "":
                return self._delete(resource, item, body or {})
            case "POST", "eviction":
                return self._evict(item, body.get("deleteOptions", {}))
        raise NotImplementedError(f"{method} {path}")

    def event(self, change, path, query):
        """Return the event that a watch of `path` gets for a change, or None."""
        if change.resource != resource_of(path):
            return None
        was_selected = change.old is not None and _selects(path, query, change.old)
        if change.new is not None and _selects(path, query, change.new):
            return {"type": "MODIFIED" if was_selected else "ADDED", "object": change.new}
        if was_selected:
            return {"type": "DELETED", "object": _with_metadata(change.old, resourceVersion=str(change.version))}
        return None

    def change_after(self, version):
        """Return the first change after a resourceVersion, or None."""
        index = version - _FIRST_VERSION
        return self.changes[index] if index < len(self.changes) else None

    def compact(self):
        """Refuse watches that start in the past, as a server does after its restart."""
        self.oldest_version = self.version

    def _list(self, path, query):
        if int(query.get("resourceVersion", 0)) > self.version:
            cause = {"reason": "ResourceVersionTooLarge", "message": "Too large resource version"}
            raise StatusError(504, "Timeout: Too large resource version", [cause])
        version, _, after = query.get("continue", f"{self.version}/").partition("/")
        stored = sorted(self.objects[resource_of(path)].items())
        found = [("/".join(key), item) for key, item in stored if _selects(path, query, item)]
        left = [(key, item) for key, item in found if key > after]
        page = left[: int(query.get("limit", len(left)))]
        metadata = {"resourceVersion": version}
        if len(page) < len(left):
            metadata["continue"] = f"{version}/{page[-1][0]}"
        return {"metadata": metadata, "items": [item for _, item in page]}

    def _create(self, resource, namespace, body):
        name = body["metadata"]["name"]
        if (namespace, name) in self.objects[resource]:
            raise StatusError(409, f'{resource} "{name}" already exists')
        if resource != "nodes":
            body = body | {"status": None}
        item = _with_metadata(
            body, namespace=namespace or None, uid=f"uid-{next(self._uids)}", creationTimestamp=self._stamp()
        )
        return self._store(resource, None, _normalised(resource, item))

    def _patch(self, resource, item, part, body, kind):
        metadata = item["metadata"]
        patched = _json_patched(item, body) if kind == JSON_PATCH else _merged(item, body, strategic=kind == STRATEGIC)
        given = patched["metadata"]
        if given["resourceVersion"] != metadata["resourceVersion"]:
            raise StatusError(409, f'{resource} "{metadata["name"]}": the object has been modified')
        if part == "status":
            new = _normalised(resource, item | {"status": patched.get("status")})
        else:
            new = _normalised(resource, patched | {"status": item.get("status")})
        if new == item:
            return item
        if _may_go(new):
            self._store(resource, item, None)
            return new
        return self._store(resource, item, new)

    def _delete(self, resource, item, options):
        _require_preconditions(item, options)
        metadata = item["metadata"]
        runs_on_a_node = resource == "pods" and item["spec"].get("nodeName")
        grace = options.get("gracePeriodSeconds", 30) if runs_on_a_node else 0
        deleted = metadata.get("deletionTimestamp", self._stamp())
        marked = _with_metadata(item, deletionTimestamp=deleted, deletionGracePeriodSeconds=grace)
        if marked != item:
            self._store(resource, item, None if _may_go(marked) else marked)
        return marked

    def _evict(self, pod, options):
        if _is_healthy(pod):
            for budget in self.objects["poddisruptionbudgets"].values():
                self._require_budget(budget, pod)
        self._delete("pods", pod, options)
        return {"kind": "Status", "code": 201}

    def _require_budget(self, budget, pod):
        """Only `minAvailable` as a number, and `matchLabels`, are understood."""

        def covers(other):
            labels = other["metadata"].get("labels", {})
            same_namespace = other["metadata"]["namespace"] == budget["metadata"]["namespace"]
            return same_namespace and budget["spec"]["selector"]["matchLabels"].items() <= labels.items()

        needed = budget["spec"]["minAvailable"]
        healthy = sum(covers(other) and _is_healthy(other) for other in self.objects["pods"].values())
        if covers(pod) and healthy <= needed:
            name = budget["metadata"]["name"]
            why = f"The disruption budget {name} needs {needed} healthy pods and has {healthy} currently"
            cause = {"reason": "DisruptionBudget", "message": why}
            raise StatusError(429, "Cannot evict pod as it would violate the pod's disruption budget.", [cause])

    def _store(self, resource, old, new):
        self.version += 1
        metadata = (new or old)["metadata"]
        key = (metadata.get("namespace", ""), metadata["name"])
        if new is None:
            del self.objects[resource][key]
        else:
            new = self.objects[resource][key] = _with_metadata(new, resourceVersion=str(self.version))
        change = Change(self.version, resource, old, new)
        self.changes.append(change)
        for observer in list(self.observers):
            observer(change)
        return new

    def _stamp(self):
        return f"{self._now():%Y-%m-%dT%H:%M:%SZ}"


def resource_of(path):
    return _PATH.fullmatch(path)["resource"]


def _selects(path, query, item):
    """Selectors hold one `key=value` term, which is all that the remediator sends."""
    metadata, namespace = item["metadata"], _PATH.fullmatch(path)["namespace"]
    if namespace and metadata["namespace"] != namespace:
        return False
    if "labelSelector" in query:
        label, value = query["labelSelector"].split("=")
        if metadata.get("labels", {}).get(label) != value:
            return False
    if "fieldSelector" in query:
        field, value = query["fieldSelector"].split("=")
        section, key = field.split(".")
        return item[section].get(key) == value
    return True


def _merged(target, patch, strategic):
    """Apply a merge patch (RFC 7386). A strategic one also merges `conditions` by their type."""
    if not isinstance(patch, dict):
        return patch
    merged = dict(target) if isinstance(target, dict) else {}
    for key, value in patch.items():
        if strategic and key == "conditions":
            by_type = {each["type"]: each for each in merged.get(key, ())}
            for condition in value:
                by_type[condition["type"]] = by_type.get(condition["type"], {}) | condition
            merged[key] = [each for each in by_type.values() if each.get("$patch") != "delete"]
        else:
            merged[key] = _merged(merged.get(key), value, strategic)
    return merged


def _json_patched(item, operations):
    """Apply a JSON patch (RFC 6902) whose operations are `test` and `add`, on the members of objects."""
    item = copy.deepcopy(item)
    for operation in operations:
        *parents, key = operation["path"].split("/")[1:]
        parent = functools.reduce(dict.__getitem__, parents, item)
        if operation["op"] == "add":
            parent[key] = operation["value"]
        elif operation["op"] != "test":
            raise NotImplementedError(operation["op"])
        elif parent.get(key) != operation["value"]:
            raise StatusError(422, "the server rejected our request due to an error in our request")
    return item


def _normalised(resource, item):
    """Drop nulls and empty metadata, and fill in defaults."""
    item = _without_nulls(item)
    item["metadata"] = {key: value for key, value in item["metadata"].items() if value not in ({}, [])}
    if resource == "gpurepairs":
        item["status"] = _REPAIR_DEFAULTS | item.get("status", {})
    return item


def _without_nulls(value):
    if isinstance(value, dict):
        return {key: _without_nulls(each) for key, each in value.items() if each is not None}
    if isinstance(value, list):
        return [_without_nulls(each) for each in value]
    return value


def _with_metadata(item, **fields):
    return item | {"metadata": item["metadata"] | fields}


def _require_preconditions(item, options):
    for field, value in options.get("preconditions", {}).items():
        if item["metadata"][field] != value:
            raise StatusError(409, f"Precondition failed: {field} in precondition: {value}")


def _may_go(item):
    metadata = item["metadata"]
    waits = metadata.get("finalizers") or metadata.get("deletionGracePeriodSeconds")
    return "deletionTimestamp" in metadata and not waits


def _is_healthy(pod):
    conditions = pod.get("status", {}).get("conditions", ())
    ready = any(each["type"] == "Ready" and each["status"] == "True" for each in conditions)
    return ready and "deletionTimestamp" not in pod["metadata"]
