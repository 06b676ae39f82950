"""A real Prometheus and Alertmanager, set up from the chart's objects as the Prometheus Operator would do it."""

import contextlib
import json
import threading
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import yaml

from exporter.checks.catalogue import CHECKS_WITH_ALERTS
from tests.chart.helm import CHART, GPU, nested, offline, one
from tests.cluster.bed import NAMESPACE, direct
from tests.lab.process import free_port, serving, wait_for
from tests.lab.tools import tool
from tests.monitoring.prometheus import running
from tools.rules import plain_inhibit_rule

TOOLS = ("prometheus", "alertmanager")
NOBODY = {"route": {"receiver": "nobody"}, "receivers": [{"name": "nobody"}]}


def release(values):
    """The chart's objects in the bed's namespace, with the rules on."""
    values = nested({"prometheusRule.enabled": True} | values)
    manifest = offline("helm4", "template", GPU, CHART, f"--namespace={NAMESPACE}", values=values).stdout
    return [item for item in yaml.load_all(manifest, yaml.CSafeLoader) if item]


def merged(config, objects, webhook="", token=""):
    """Add the AlertmanagerConfigs to a config, as the Operator's AddAlertmanagerConfigs does.

    Their routes go first and always continue. Routes and inhibit rules match only the objects' own namespace.
    """
    routes, receivers, inhibit_rules = [], [], []
    own = f'namespace="{NAMESPACE}"'
    for spec in (item["spec"] for item in objects if item["kind"] == "AlertmanagerConfig"):
        for rule in map(plain_inhibit_rule, spec.get("inhibitRules", ())):
            inhibit_rules.append(rule | {side: [*rule[side], own] for side in ("source_matchers", "target_matchers")})
        if route := spec.get("route"):
            ((hook,),) = (each["webhookConfigs"] for each in spec["receivers"])
            matchers = [f'{each["name"]}{each["matchType"]}"{each["value"]}"' for each in route["matchers"]]
            ours = {"receiver": route["receiver"], "group_by": route["groupBy"], "matchers": [*matchers, own]}
            routes.append(ours | {"group_wait": "1s", "group_interval": "1s", "continue": True})
            authorization = {"type": hook["httpConfig"]["authorization"]["type"], "credentials": token}
            url = f"http://{webhook}/{hook['url'].rpartition('/')[2]}"
            call = {"url": url, "send_resolved": hook["sendResolved"], "http_config": {"authorization": authorization}}
            receivers.append({"name": route["receiver"], "webhook_configs": [call]})
    return {
        "route": config["route"] | {"routes": [*routes, *config["route"].get("routes", ())]},
        "receivers": [*config["receivers"], *receivers],
        "inhibit_rules": [*config.get("inhibit_rules", ()), *inhibit_rules],
    }


@dataclass
class Alertmanager:
    url: str
    port: int
    session: object

    def fire(self, *labels, starts=None):
        alerts = [{"labels": each} | ({"startsAt": starts} if starts else {}) for each in labels]
        self.session.post(f"{self.url}/api/v2/alerts", json=alerts).raise_for_status()

    def alerts(self):
        return self.session.get(f"{self.url}/api/v2/alerts").json()

    def silence(self, **labels):
        now = datetime.now(UTC)
        silence = {"matchers": [{"name": name, "value": value, "isRegex": False} for name, value in labels.items()]}
        silence |= {"startsAt": now.isoformat(), "endsAt": (now + timedelta(hours=1)).isoformat()}
        silence |= {"createdBy": "a test", "comment": "not now"}
        return self.session.post(f"{self.url}/api/v2/silences", json=silence).json()["silenceID"]

    def expire(self, silence):
        self.session.delete(f"{self.url}/api/v2/silence/{silence}").raise_for_status()


@contextlib.contextmanager
def alertmanager(directory, config=NOBODY, prefix="", web=None, session=None):
    """`web` is its web config, and `session` what that lets in."""
    port = free_port()
    home = directory / f"alertmanager-{port}"
    home.mkdir()
    (home / "config.json").write_text(json.dumps(config))
    (home / "web.json").write_text(json.dumps(web or {}))
    flags = ["--config.file=config.json", "--web.config.file=web.json", f"--storage.path={home}/silences"]
    flags += [f"--web.listen-address=127.0.0.1:{port}", f"--web.route-prefix={prefix or '/'}"]
    scheme = "https" if "tls_server_config" in (web or {}) else "http"
    server = Alertmanager(f"{scheme}://127.0.0.1:{port}{prefix}", port, session or direct())
    with serving(tool("alertmanager"), *flags, log=home / "log", cwd=home):
        wait_for(f"Alertmanager ({home}/log)", lambda: server.session.get(f"{server.url}/-/ready").ok)
        yield server


def add_operators_pod(bed, name, server):
    """A pod with the labels and the probe that the Operator gives Alertmanager, at the real one's address."""
    scheme, _, rest = server.url.partition("://")
    probe = {"path": "/" + f"{rest}/-/ready".partition("/")[2], "port": "web", "scheme": scheme.upper()}
    container = {"name": "alertmanager", "image": "none", "ports": [{"name": "web", "containerPort": server.port}]}
    labels = {"app.kubernetes.io/name": "alertmanager", "app.kubernetes.io/managed-by": "prometheus-operator"}
    # It stays without a node, since Kubernetes deletes the pods of a made-up one from time to time.
    spec = {"schedulerName": "none", "containers": [container | {"readinessProbe": {"httpGet": probe}}]}
    pods = "/api/v1/namespaces/default/pods"
    bed.call("POST", pods, {"metadata": {"name": name, "labels": labels}, "spec": spec})
    ready = {"phase": "Running", "podIP": "127.0.0.1", "conditions": [{"type": "Ready", "status": "True"}]}
    bed.call("PATCH", f"{pods}/{name}/status", {"status": ready})


@contextlib.contextmanager
def people():
    """Receivers that stand for people. `notifications` has each that they were sent."""
    notifications = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            notifications.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        hook = {"url": f"http://127.0.0.1:{server.server_port}/", "send_resolved": False}

        def receivers(*names):
            return [{"name": name, "webhook_configs": [hook]} for name in names]

        try:
            yield SimpleNamespace(notifications=notifications, receivers=receivers)
        finally:
            server.shutdown()


@contextlib.contextmanager
def prometheus(directory, rules, targets, server):
    """Yields a function that queries it. `targets` are pairs of a port and its labels, as the monitors add them."""
    targets = [(port, {"namespace": NAMESPACE} | labels) for port, labels in targets]
    alerting = {"alertmanagers": [{"static_configs": [{"targets": [f"127.0.0.1:{server.port}"]}]}]}
    # An alert's text is sent again two evaluations later, so the order of the first scrapes does not decide it.
    resend = "--rules.alert.resend-delay=1900ms"
    with running(directory, targets, rules["groups"], {"honor_labels": True}, resend, alerting=alerting) as started:
        yield started.query


@contextlib.contextmanager
def alerting(directory, node, port, server):
    """Prometheus for the host exporter of one node, with the chart's rules. Only the checks' waits are shortened."""
    waits = {f"host.rules.checks.{check.name}.for": "0s" for check in CHECKS_WITH_ALERTS}
    rules = one(release({"remediator.enabled": True} | waits), "PrometheusRule", GPU)["spec"]
    with prometheus(directory, rules, [(port, {"node": node})], server) as query:
        wait_for("the first verdicts", lambda: query("nvidia_host_check_failed"))
        yield SimpleNamespace(query=query, alertmanager=server)
