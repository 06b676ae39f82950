"""Each value has its documented effect, and values that cannot work are refused with what to change."""

import pytest
import yaml

from tests.chart.helm import CHART, GPU, HELMS, HOST, nested, offline, one, refusal, render
from tests.chart.test_files import VALUES, leaves

pytestmark = pytest.mark.lab

TOLERATION = {"key": "nvidia.com/gpu", "operator": "Exists"}
AFFINITY = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": []}}
NODE_LABEL = {"action": "replace", "sourceLabels": ["__meta_kubernetes_pod_node_name"], "targetLabel": "node"}
RESTRICTED = {
    "runAsNonRoot": True,
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}
TLS = "--web.config.file=/tls/web.yaml"

# Shorthand for the first word of a path below.
PLACES = {
    "gpu-set": ("DaemonSet", GPU, "spec"),
    "gpu-meta": ("DaemonSet", GPU, "spec template metadata"),
    "gpu-pod": ("DaemonSet", GPU, "spec template spec"),
    "gpu": ("DaemonSet", GPU, "spec template spec containers 0"),
    "host-set": ("DaemonSet", HOST, "spec"),
    "host-meta": ("DaemonSet", HOST, "spec template metadata"),
    "host-pod": ("DaemonSet", HOST, "spec template spec"),
    "host": ("DaemonSet", HOST, "spec template spec containers 0"),
    "service": ("Service", GPU, ""),
    "host-service": ("Service", HOST, ""),
    "account": ("ServiceAccount", "gpus", ""),
    "monitor": ("ServiceMonitor", GPU, ""),
    "host-monitor": ("ServiceMonitor", HOST, ""),
    "pod-monitor": ("PodMonitor", GPU, ""),
    "host-pod-monitor": ("PodMonitor", HOST, ""),
    "test": ("Pod", f"{GPU}-test", "spec"),
}

# name: (values, {path: what is there; None for nothing})
EFFECTS = {
    "defaults": (
        {},
        {
            "gpu-set selector matchLabels": {"app.kubernetes.io/name": GPU, "app.kubernetes.io/instance": GPU},
            "gpu resources limits": None,
            "gpu securityContext": RESTRICTED,
            "gpu-pod automountServiceAccountToken": False,
            "gpu-pod hostPID": None,
            "host env": [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}],
            "host securityContext capabilities": {"drop": ["ALL"], "add": ["SYSLOG"]},
            "host securityContext privileged": None,
            "host volumeMounts 0 readOnly": True,
            "host volumeMounts 0 mountPropagation": "HostToContainer",
        },
    ),
    "what belongs to the gpu pod stays there": (
        {
            "runtimeClassName": "nvidia",
            "hostPID": True,
            "hostNetwork": True,
            "podLabels": {"team": "ml", "app.kubernetes.io/name": "other"},
            "podAnnotations": {"prometheus.io/port": "9835"},
            "podSecurityContext": {"fsGroup": 5},
            "volumes": [{"name": "tls"}],
            "volumeMounts": [{"name": "tls", "mountPath": "/tls"}],
        },
        {
            "gpu-pod runtimeClassName": "nvidia",
            "gpu-pod hostPID": True,
            "gpu-pod hostNetwork": True,
            "gpu-pod dnsPolicy": "ClusterFirstWithHostNet",
            "gpu-pod securityContext": {"fsGroup": 5},
            "gpu-pod volumes": [{"name": "tls"}],
            "gpu volumeMounts 0 mountPath": "/tls",
            "gpu-meta labels team": "ml",
            "gpu-meta labels app.kubernetes.io/name": GPU,
            "gpu-meta annotations prometheus.io/port": "9835",
            **{f"host-pod {key}": None for key in ("runtimeClassName", "hostPID", "hostNetwork", "securityContext")},
            "host-meta annotations": None,
        },
    ),
    "flags and environment": (
        {
            "port": 9000,
            "telemetryPath": "/gpu",
            "log": {"level": "debug", "format": "json"},
            "nvidiaSmiCommand": 'sudo "/opt/my smi"',
            "queryFieldNames": ["memory.used", "power.draw"],
            "queryFieldNamesExclude": ["*.ecc.*"],
            "computeApps.enabled": True,
            "nvlink.perLink": False,
            "extraArgs": ["--web.max-requests", 5],
            "nvidiaVisibleDevices": 0,
            "nvidiaDriverCapabilities": "all",
            "extraEnv": [{"name": "NVIDIA_DRIVER_CAPABILITIES", "value": "compute"}],
        },
        {
            "gpu args": [
                "--web.listen-address=:9000",
                "--web.telemetry-path=/gpu",
                "--log.level=debug",
                "--log.format=json",
                "--no-collect.host",
                '--nvidia-smi-command=sudo "/opt/my smi"',
                "--query-field-names=memory.used,power.draw",
                "--query-field-names-exclude=*.ecc.*",
                "--collect.compute-apps",
                "--no-collect.nvlink-per-link",
                "--web.max-requests",
                "5",
            ],
            "gpu env": [
                {"name": "NVIDIA_VISIBLE_DEVICES", "value": "0"},
                {"name": "NVIDIA_DRIVER_CAPABILITIES", "value": "compute"},
            ],
            "gpu ports 0 containerPort": 9000,
            "host args 1": "--web.telemetry-path=/gpu",
            "test containers 0 env 7": {"name": "HOST_SERVICE", "value": HOST},
            "test containers 0 env 8": {"name": "METRICS_PATH", "value": "/gpu"},
        },
    ),
    "both pods are scheduled alike": (
        {
            "nodeSelector": {"gpu": "yes"},
            "affinity": AFFINITY,
            "tolerations": [TOLERATION],
            "priorityClassName": "high",
            "imagePullSecrets": [{"name": "pull"}],
            "automountServiceAccountToken": True,
            "revisionHistoryLimit": 0,
            "updateStrategy.type": "OnDelete",
            "image": {"repository": "registry.example/ours", "tag": "1.2.3", "pullPolicy": "Always"},
        },
        {
            f"{pod}{path}": value
            for pod in ("gpu", "host")
            for path, value in {
                "-pod nodeSelector": {"kubernetes.io/os": "linux", "gpu": "yes"},
                "-pod affinity nodeAffinity preferredDuringSchedulingIgnoredDuringExecution": [],
                "-pod tolerations": [TOLERATION],
                "-pod priorityClassName": "high",
                "-pod imagePullSecrets": [{"name": "pull"}],
                "-pod automountServiceAccountToken": True,
                "-set revisionHistoryLimit": 0,
                "-set updateStrategy": {"type": "OnDelete"},
                " image": "registry.example/ours:1.2.3",
                " imagePullPolicy": "Always",
            }.items()
        }
        | {"test imagePullSecrets": [{"name": "pull"}], "test tolerations": [TOLERATION]},
    ),
    "the host pod's own values": (
        {
            "nodeSelector": {"gpu": "yes"},
            "host": {
                "port": 9001,
                "hostNetwork": True,
                "extraArgs": ["--expect.gpus=8"],
                "nodeSelector": {"rack": "a"},
                "affinity": AFFINITY,
                "tolerations": [TOLERATION],
                "podLabels": {"team": "sre"},
                "podAnnotations": {"note": "x"},
                "volumes": [{"name": "xids"}],
                "volumeMounts": [{"name": "xids", "mountPath": "/xids"}],
                "resources": {"limits": {"memory": "1Gi"}},
            },
        },
        {
            "host args 0": "--web.listen-address=:9001",
            "host args -1": "--expect.gpus=8",
            "host-service spec ports 0 port": 9001,
            "host-pod hostNetwork": True,
            "host-pod nodeSelector": {"rack": "a"},
            "host-pod affinity": AFFINITY,
            "host-pod tolerations": [TOLERATION],
            "host-pod volumes 1 name": "xids",
            "host volumeMounts 1 mountPath": "/xids",
            "host resources limits": {"memory": "1Gi"},
            "host-meta labels team": "sre",
            "host-meta annotations": {"note": "x"},
            "gpu-pod tolerations": None,
        },
    ),
    "null removes": (
        dict.fromkeys(["livenessProbe", "readinessProbe", "nodeSelector", "resources"]),
        dict.fromkeys(["gpu livenessProbe", "gpu startupProbe", "gpu readinessProbe", "host-pod nodeSelector"])
        | {"gpu resources": {}},
    ),
    "numbers stay as they were typed": (
        {
            "image.tag": 20260101,
            "test.image.tag": 1.37,
            "podLabels": {"build": 20260101, "removed": None},
            "extraArgs": ["--web.max-requests", 2000000],
            "host.extraArgs": ["--web.max-requests", 2000000],
        },
        {
            "gpu image": f"{GPU}:20260101",
            "test containers 0 image": "busybox:1.37",
            "gpu-meta labels build": "20260101",
            "gpu-meta labels removed": None,
            "gpu args -1": "2000000",
            "host args -1": "2000000",
        },
    ),
    "a probe of another kind replaces ours": (
        {"livenessProbe.tcpSocket.port": "http", "readinessProbe.exec.command": ["true"]},
        {"gpu livenessProbe": {"tcpSocket": {"port": "http"}}, "gpu readinessProbe": {"exec": {"command": ["true"]}}},
    ),
    "privileged, for MIG, is root": (
        {"securityContext.privileged": True},
        {"gpu securityContext": {"privileged": True, "runAsUser": 0}},
    ),
    "privileged keeps a named user": (
        {"securityContext.privileged": True, "podSecurityContext.runAsUser": 7},
        {"gpu securityContext": {"privileged": True}},
    ),
    "the default context yields to the pod's": (
        {"podSecurityContext": {"runAsUser": 0, "seccompProfile": {"type": "Unconfined"}}},
        {"gpu securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}},
    ),
    "the default request yields to a lower limit": (
        {"resources.limits.memory": "50M", "host.resources.limits.memory": 33554432},
        {"gpu resources requests memory": "50M", "host resources requests memory": 33554432},
    ),
    "service and account": (
        {
            "service": {"type": "NodePort", "port": 80, "nodePort": "30080", "annotations": {"a": "b"}},
            "serviceAccount": {"name": "gpus", "annotations": {"c": "d"}},
            "hostPort": {"enabled": True, "port": 19835},
        },
        {
            "service spec type": "NodePort",
            "service spec ports 0 port": 80,
            "service spec ports 0 nodePort": 30080,
            "service metadata annotations": {"a": "b"},
            "host-service spec clusterIP": "None",
            "account metadata annotations": {"c": "d"},
            "host-pod serviceAccountName": "gpus",
            "gpu ports 0 hostPort": 19835,
        },
    ),
    "service monitors": (
        {
            "extraArgs": [TLS],
            "livenessProbe.httpGet.scheme": "HTTPS",
            "serviceMonitor": {
                "enabled": True,
                "additionalLabels": {"release": "stack"},
                "interval": "1m",
                "scrapeTimeout": "20s",
                "scheme": "https",
                "tlsConfig": {"insecureSkipVerify": True},
                "bearerTokenFile": "/token",
                "relabelings": [{"targetLabel": "instance"}],
                "metricRelabelings": [{"action": "drop"}],
            },
        },
        {
            "monitor spec endpoints 0 scheme": "https",
            "monitor spec endpoints 0 tlsConfig": {"insecureSkipVerify": True},
            "monitor spec endpoints 0 bearerTokenFile": "/token",
            "monitor spec endpoints 0 relabelings": [NODE_LABEL, {"targetLabel": "instance"}],
            "host-monitor metadata labels release": "stack",
            "host-monitor spec endpoints 0": {
                "port": "http",
                "path": "/metrics",
                "interval": "1m",
                "scrapeTimeout": "20s",
                "relabelings": [NODE_LABEL, {"targetLabel": "instance"}],
                "metricRelabelings": [{"action": "drop"}],
            },
            "host livenessProbe httpGet scheme": None,
            "test containers 0 env 2": {"name": "GPU_SECURED", "value": "true"},
            "test containers 0 env 6": {"name": "HOST_SECURED", "value": "false"},
        },
    ),
    "pod attribution": (
        {
            "host.podResources": {"enabled": True, "path": "/var/lib/k0s/kubelet/pod-resources"},
            "podMonitor.enabled": True,
            "volumes": [{"name": "mine", "emptyDir": {}}],
        },
        {
            "gpu-pod volumes": [
                {"name": "mine", "emptyDir": {}},
                {"name": "pod-resources", "hostPath": {"path": "/var/lib/k0s/kubelet/pod-resources"}},
            ],
            "gpu securityContext runAsUser": 0,
            "gpu securityContext capabilities": {"drop": ["ALL"]},
            "pod-monitor spec podMetricsEndpoints 0 honorLabels": True,
        },
    ),
    "a host pod with TLS": (
        {
            "host.extraArgs": [TLS],
            "livenessProbe.httpGet.scheme": "HTTPS",
            "serviceMonitor": {"enabled": True, "scheme": "https"},
        },
        {"host livenessProbe httpGet scheme": "HTTPS", "host-monitor spec endpoints 0 scheme": "https"},
    ),
    "pod monitors": (
        {"podMonitor": {"enabled": True, "interval": "5s", "additionalLabels": {"release": "stack"}}},
        {
            "pod-monitor metadata labels release": "stack",
            "pod-monitor spec podMetricsEndpoints 0 interval": "5s",
            "pod-monitor spec podMetricsEndpoints 0 relabelings": [NODE_LABEL],
            "host-pod-monitor spec podMetricsEndpoints 0 relabelings": [NODE_LABEL],
        },
    ),
}


def look_up(objects, path):
    place, *steps = path.split()
    kind, name, prefix = PLACES[place]
    found = one(objects, kind, name)
    for step in prefix.split() + steps:
        found = found[int(step)] if isinstance(found, list) else found.get(step)
    return found


@pytest.mark.parametrize("helm", HELMS)
@pytest.mark.parametrize(("values", "expected"), EFFECTS.values(), ids=EFFECTS)
def test_values_take_effect(values, expected, helm):
    objects = render(nested(values), helm)
    assert {path: look_up(objects, path) for path in expected} == expected


@pytest.mark.parametrize("helm", HELMS)
@pytest.mark.parametrize("paths", [VALUES, dict(leaves(VALUES))], ids=["sections", "leaves"])
def test_a_value_that_is_withheld_takes_its_default(paths, helm):
    """As by `null`, or by `--reuse-values` from a release older than the value."""
    removable = ("resources", "livenessProbe", "readinessProbe", "nodeSelector", "updateStrategy")
    withheld = {path: None for path in paths if not path.startswith(removable)}
    extras = {path: True for path in ("prometheusRule.enabled", "grafanaDashboard.enabled") if path in paths}
    flags = {"nvidiaSmiCommand": "nvidia-smi", "queryFieldNames": ["AUTO"]}
    assert render(nested(withheld | extras | flags), helm) == render(nested(extras), helm)


def test_names_that_look_like_numbers_or_booleans_stay_text():
    values = nested({f"{extra}.enabled": True for extra in ("serviceMonitor", "prometheusRule", "grafanaDashboard")})
    manifest = offline("helm4", "template", CHART, "--namespace=123", values=values | {"fullnameOverride": "on"}).stdout
    found = [item["metadata"] for item in yaml.load_all(manifest, yaml.CSafeLoader)]
    assert {(each["namespace"], str(each["name"])[:2]) for each in found} == {("123", "on")}


def test_everything_optional_can_be_left_out():
    objects = render(nested({"host.enabled": False, "service.enabled": False, "serviceAccount.create": False}))
    assert [item["kind"] for item in objects] == ["DaemonSet"]
    assert look_up(objects, "gpu-pod serviceAccountName") == "default"


@pytest.mark.parametrize(
    ("release", "values", "name"),
    [
        ("prod", {}, f"prod-{GPU}"),
        ("prod", {"nameOverride": "gpus"}, "prod-gpus"),
        ("prod", {"fullnameOverride": "gpus"}, "gpus"),
        ("r" * 53, {"nameOverride": "n" * 63}, "r" * 53 + "-" + "n" * 9),
    ],
)
def test_names_are_distinct_and_each_selector_finds_only_its_own_pods(release, values, name):
    objects = render(values | nested({"podMonitor.enabled": True, "grafanaDashboard.enabled": True}), release=release)
    names = [(item["kind"], item["metadata"]["name"]) for item in objects]
    assert ("DaemonSet", name) in names
    assert len(set(names)) == len(names)
    assert max(len(name) for _, name in names) <= 63

    pods = {
        item["metadata"]["name"]: item["spec"].get("template", item)["metadata"]["labels"]
        for item in objects
        if item["kind"] in ("DaemonSet", "Pod")
    }
    for item in (item for item in objects if item["kind"] in ("DaemonSet", "Service", "PodMonitor")):
        wanted = item["spec"]["selector"].get("matchLabels", item["spec"]["selector"])
        own = item["metadata"]["name"] if item["kind"] != "Service" or "ports" in item["spec"] else name  # the test's
        assert [pod for pod, labels in pods.items() if wanted.items() <= labels.items()] == [own]


@pytest.mark.parametrize("helm", HELMS)
@pytest.mark.parametrize(
    ("values", "advice"),
    [
        ({"image.repository": "registry.example/utkuozdemir/nvidia_gpu_exporter"}, "Set image.repository to"),
        ({"image.repository": "mirror.example/nvidia_gpu_exporter", "image.tag": "1.7.0"}, "Set image.repository to"),
        ({"image.tag": "1.7.0"}, 'Set image.tag to ""'),
        ({"image.repository": "registry.example/ours", "image.tag": "1.7.0-nvml"}, 'Set image.tag to ""'),
        ({"serviceMonitor.enabled": True, "podMonitor.enabled": True}, "Set one of them to false"),
        ({"prometheusRule.enabled": True, "prometheusRule.xidWarning.codes": [79, 94]}, "79"),
        ({"hostNetwork": True, "host.hostNetwork": True, "host.port": 9835}, "Set host.port to another"),
        ({"host.enable": False}, "enable"),
        ({"host.enabled": "false"}, "boolean"),
        ({"port": 70000}, "port"),
        ({"log.level": "verbose"}, "level"),
        ({"serviceMonitor.interval": "15 seconds"}, "interval"),
    ],
)
def test_refusals_say_what_to_change(values, advice, helm):
    assert advice in refusal(nested(values), helm)


@pytest.mark.parametrize(
    ("values", "note"),
    [
        ({"runtimeClassName": ""}, "runtimeClassName is empty"),
        ({"image.repository": GPU}, "names no registry"),
        ({"computeApps.enabled": True}, "Set hostPID=true"),
        ({"resources.limits.memory": "32Mi"}, "Raise it to"),
        ({"service.enabled": False}, "or use podMonitor"),
        ({"host.enabled": True}, "violates PodSecurity"),
    ],
)
def test_the_notes_warn_only_of_what_applies(values, note):
    def notes(flat):
        return offline("helm4", "install", GPU, CHART, "--dry-run=client", values=nested(flat)).stdout.split("NOTES:")[
            1
        ]

    sound = {"runtimeClassName": "nvidia", "image.repository": "registry.example/ours"}
    sound |= {"serviceMonitor.enabled": True, "host.enabled": False}
    assert note in notes(sound | values)
    assert note not in notes(sound)


def test_attribution_is_refused_for_a_user_that_cannot_open_the_socket():
    values = {"host.podResources.enabled": True, "securityContext.runAsUser": 65534}
    assert "needs uid 0" in refusal(nested(values))
