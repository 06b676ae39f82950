"""containerd's effective config. test_real_programs.py compares the merging with containerd's own."""

import pytest

from tests.host.node import case

CHECK = "containerd_runtime_missing"
DROP_IN = "/etc/containerd/conf.d/99-nvidia.toml"
BARE = '# by a tool\r\nimports = ["/etc/containerd/conf.d/*.toml"]\r\n\r\nversion = 2\r\n'
IMPORTING = case("containerd/dropin/config.toml")
V2_HANDLER = case("containerd/k3s-no-base/config.toml.tmpl")
V3_HANDLER = case("containerd/dropin/conf.d/99-nvidia.toml")
CONFIG = "/etc/containerd/config.toml"
BUNDLES = "/run/containerd/io.containerd.runtime.v2.task/k8s.io"
WHOLE = case("containerd/v2-ok.toml")


@pytest.fixture
def node(node):
    node.remove("/etc/cdi")
    return node


@pytest.mark.parametrize(
    ("name", "release", "default", "status", "said"),
    [
        ("v2-ok", "1.7.24", "nvidia", "pass", "usable"),
        ("v2-ok", "2.2.7", "nvidia", "pass", "usable"),
        ("k3s-v3-ok", "2.0.4", "runc", "pass", "usable"),
        ("k3s-v3-ok", "1.7.24", "runc", "fail", "containerd 1.7 cannot read"),
        ("k3s-v3-ok", "1.6.20", "runc", "fail", "another config version"),
        ("runtime-wiped", "1.7.24", "runc", "fail", "no nvidia handler"),
        ("cgroup-driver-differs", "1.7.24", "runc", "fail", "SystemdCgroup = false, unlike runc"),
        ("v3-with-v2-table", "2.2.7", "runc", "fail", "another config version"),
    ],
)
def test_cases(node, name, release, default, status, said):
    node.containerd(case(f"containerd/{name}.toml"), release)
    report = node.report()
    assert (report[CHECK].status, report.facts.containerd.config.default_runtime) == (status, default)
    assert said in " ".join([report[CHECK].summary, *report[CHECK].evidence])


def test_config_version_4(node):
    node.containerd(case("containerd/k3s-v3-ok.toml").replace("version = 3", "version = 4"), "2.3.0")
    assert node.noise() == {}


def test_a_drop_in_above_the_main_files_version(node):
    node.containerd(IMPORTING, "2.2.7")
    node.write(DROP_IN, case("containerd/dropin/conf.d/99-nvidia.toml"))
    assert "above the main file's 2" in node.report()[CHECK].summary
    assert node.noise() == {CHECK: "fail"}  # and no restart is suggested


@pytest.mark.parametrize(("release", "noise"), [("1.7.24", {CHECK: "fail"}), ("2.0.4", {})])
def test_a_later_import_replaces_the_handler_before_2(node, release, noise):
    node.containerd(IMPORTING, release)
    node.write(DROP_IN, WHOLE, age=7200)
    assert node.noise() == {}
    node.write("/etc/containerd/conf.d/mirror.toml", '[plugins."io.containerd.grpc.v1.cri"]\nsandbox_image = "a"\n')
    assert node.noise() == noise


def test_the_version_of_a_containerd_from_no_package(node):
    node.containerd(IMPORTING)
    node.write(DROP_IN, V2_HANDLER, age=7200)
    node.write("/etc/containerd/conf.d/mirror.toml", '[plugins."io.containerd.grpc.v1.cri"]\nsandbox_image = "a"\n')
    node.write("/usr/local/bin/containerd", b"\x7fELF")
    assert node.noise()[CHECK] == "unknown"
    flags = b'-ldflags="-X github.com/containerd/containerd/v2/version.Version=v2.1.14 -X'
    node.write("/usr/local/bin/containerd", bytes((1 << 18) - len(flags) + 4) + flags)
    assert (node.noise(), node.report().components["containerd"]) == ({}, "2.1.14")


@pytest.mark.parametrize("release", ["2.1.4", "2.2.7", "2.3.4"])
def test_no_release_imports_conf_d_unasked(node, release):
    node.containerd("version = 2\n", release)
    node.write(DROP_IN, WHOLE, age=7200)
    node.write("/etc/cdi/nvidia.yaml", case("cdi/fresh.yaml"))
    assert f"{DROP_IN} has an nvidia table, but {CONFIG} does not import it" in node.report()[CHECK].summary


def test_a_drop_in_without_runc_kills_cri_before_2(node):
    node.containerd(IMPORTING)
    node.write(DROP_IN, V2_HANDLER, age=7200)
    assert node.noise() == {CHECK: "fail"}
    assert f"default runtime is runc, which {DROP_IN} does not define" in node.report()[CHECK].summary


@pytest.mark.parametrize(
    ("release", "main", "drop_in", "said"),
    [
        ("2.3.4", IMPORTING, V3_HANDLER.replace("version = 3", "version = 4"), "config version 4, above"),
        ("2.3.5", IMPORTING, V3_HANDLER.replace("version = 3", "version = 4"), "usable"),
        ("2.3.4", WHOLE.replace("version = 2", ""), "", "usable"),
        ("2.2.7", WHOLE.replace("version = 2", ""), "", "another config version"),
        ("2.2.7", BARE, V3_HANDLER.replace("true", "false"), "usable"),
        ("1.7.24", 'disabled_plugins = ["cri"]\n' + WHOLE, "", "a short name that config version 2 does not allow"),
    ],
)
def test_config_versions_by_release(node, release, main, drop_in, said):
    node.containerd(main, release)
    node.write(DROP_IN, drop_in, age=7200)
    assert said in node.report()[CHECK].summary


@pytest.mark.parametrize(("count", "status"), [(150, "pass"), (1001, "unknown")])
def test_many_imports(node, count, status):
    patterns = [f"absent-{number}/*.toml" for number in range(count)]
    node.containerd(f"version = 2\nimports = {[*patterns, DROP_IN]}\n")
    node.write(DROP_IN, WHOLE, age=7200)
    assert node.report()[CHECK].status == status


@pytest.mark.parametrize(
    "text", ['imports = ["a/*.toml"]\nversion = 2 # by a tool\n', 'imports = [\n  "a/*.toml",\n]\nversion = 2\n']
)
def test_a_bare_template_in_any_layout(node, text):
    node.write(f"{node.rancher()}/config.toml.tmpl", text, age=7200)
    assert node.noise() == {"containerd_template_bare": "fail"}


@pytest.mark.parametrize("release", ["1.7.27", "2.1.4"])
def test_nvidias_runtime_as_the_default_under_another_name(node, release):
    name = "nvidia-container-runtime"
    default = f'[plugins."io.containerd.grpc.v1.cri".containerd]\ndefault_runtime_name = "{name}"\n'
    node.containerd(V2_HANDLER.replace("runtimes.nvidia", f"runtimes.{name}") + default, release)
    assert node.noise() == node.noise(runtime_class=name) == {}
    assert node.noise(runtime_class="nvidia") == {CHECK: "fail"}


@pytest.mark.parametrize(
    ("path", "text", "said"),
    [
        ("/var/lib/kubelet/device-plugins/nvidia-gpu.sock", "", "the device plugin"),
        (f"{BUNDLES}/0a1b/runtime", "/usr/bin/nvidia-container-runtime", "running pods"),
        ("/var/log/syslog", "x" * (2 << 20) + 'err="no runtime for \\"nvidia\\" is configured"\n', "a pod asked"),
    ],
    ids=["plugin", "pods", "log"],
)
def test_native_cdi_is_not_enough_where_pods_need_the_handler(node, path, text, said):
    node.containerd(case("containerd/runtime-wiped.toml"), "2.2.7")
    node.write("/etc/cdi/nvidia.yaml", case("cdi/fresh.yaml"))
    node.write(f"{BUNDLES}/ffff/runtime", "")
    assert node.report()[CHECK].status == "pass"
    assert node.report(runtime_class="nvidia")[CHECK].status == "fail"
    node.write(path, text)
    assert node.report()[CHECK].status == "fail"
    assert said in node.report()[CHECK].summary


def test_a_device_plugin_that_uses_cdi_needs_no_handler(node):
    node.containerd(case("containerd/runtime-wiped.toml"), "2.2.7")
    node.write("/var/lib/kubelet/device-plugins/nvidia-gpu.sock")
    spec = case("cdi/fresh.yaml").replace("nvidia.com/gpu", "k8s.device-plugin.nvidia.com/gpu")
    node.write("/run/cdi/k8s.device-plugin.nvidia.com-gpu.yaml", spec)
    assert node.report()[CHECK].status == "pass"


def test_imports_may_be_relative_and_circular(node):
    node.containerd('version = 2\nimports = ["conf.d/*.toml", "config.toml"]\n')
    node.write(DROP_IN, 'imports = ["../config.toml"]\n' + WHOLE, age=7200)
    assert node.noise() == {}


def test_the_unit_may_name_another_config(node):
    node.write("/usr/lib/systemd/system/containerd.service", "[Service]\nExecStart=/usr/bin/containerd\n")
    override = "[Service]\nExecStart=\nExecStart=/usr/bin/containerd \\\n  --config /etc/other.toml\n"
    node.write("/etc/systemd/system/containerd.service.d/10-config.conf", override)
    node.write("/etc/other.toml", case("containerd/runtime-wiped.toml"))
    assert node.report()[CHECK].evidence == ("read /etc/other.toml",)


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("/usr/bin/nvidia", "/opt/nvidia", "which is not there"),
        ("BinaryName", "# BinaryName", "no BinaryName"),
        ("runtime_type", "# runtime_type", "no runtime_type"),
        ("/usr/bin/nvidia", "nvidia", "usable"),
    ],
)
def test_a_handler_must_be_usable(node, old, new, said):
    node.containerd(case("containerd/v2-ok.toml").replace(old, new))
    assert said in node.report()[CHECK].summary


def test_a_file_from_the_future_asks_for_no_restart(node):
    node.age("/etc/containerd/config.toml", -3600)
    assert node.noise() == {}


def test_a_template_that_repeats_the_base(node):
    directory = node.rancher()
    node.write(f"{directory}/config-v3.toml.tmpl", case("containerd/k3s-duplicate/config-v3.toml.tmpl"), age=5)
    assert node.noise() == {CHECK: "fail"}
    node.write(f"{directory}/config.toml", case("containerd/k3s-duplicate/rendered-config.toml"))
    report = node.report()
    assert "repeats the nvidia table" in report[CHECK].summary
    assert "is not valid TOML" in report["containerd_restart_pending"].summary
    assert report.failures == (report[CHECK],)


def test_a_users_template_is_never_called_bare(node):
    directory = node.rancher()
    node.write(f"{directory}/config.toml.tmpl", V2_HANDLER, age=7200)
    node.write("/etc/cni/net.d/10-calico.conflist")
    assert node.noise() == {"containerd_template_bare": "warn"}
    assert "CNI" in node.report()["containerd_template_bare"].evidence[0]
    node.write(f"{directory}/config.toml.tmpl", V2_HANDLER + 'bin_dir = "{{ .CNIBinDir }}"\n', age=7200)
    assert node.noise() == {}


def test_the_bare_template_counts_until_the_restart(node):
    directory = node.rancher("rke2", "rke2-agent.service")
    node.write(f"{directory}/config.toml.tmpl", BARE)
    node.write(f"{directory}/config.toml", BARE)
    assert node.report()["containerd_template_bare"].fix.startswith(f"rm {directory}/config.toml.tmpl && ")
    node.remove(f"{directory}/config.toml.tmpl")
    assert node.report()["containerd_template_bare"].fix == "systemctl restart rke2-agent.service"


def test_a_rancher_drop_in_counts_only_if_it_is_imported(node):
    directory = node.rancher()
    node.write(f"{directory}/config-v3.toml.d/nvidia.toml", case("containerd/dropin/conf.d/99-nvidia.toml"), age=5)
    assert node.noise() == {}
    imports = f'imports = ["{directory}/config-v3.toml.d/*.toml"]\n'
    node.write(f"{directory}/config.toml", imports + case("containerd/k3s-v3-ok.toml"))
    assert node.noise() == {"containerd_restart_pending": "fail"}


def test_k3s_on_an_outside_containerd(node):
    node.write("/usr/local/bin/k3s")
    node.start("k3s.service")
    assert (node.facts().containerd.distribution, node.noise()) == ("containerd", {})


def test_a_template_that_takes_the_network_away_fails_and_is_not_restarted_into(node):
    directory = node.rancher()
    node.write(f"{directory}/config.toml.tmpl", V2_HANDLER, age=5)
    assert node.noise() == {CHECK: "fail", "containerd_template_bare": "warn"}
    assert "no pod gets a network" in node.report()[CHECK].summary
    node.write(f"{directory}/config.toml.tmpl", 'imports = ["/etc/own/*.toml"]\n' + V2_HANDLER, age=7200)
    assert node.noise() == {}


def test_a_config_that_no_containerd_takes_fails_whatever_is_installed(node):
    node.containerd(IMPORTING)
    node.package("containerd", None)
    node.write(DROP_IN, case("containerd/dropin/conf.d/99-nvidia.toml"))
    assert node.noise() == {CHECK: "fail"}
    assert "above the main file's 2" in node.report()[CHECK].summary
