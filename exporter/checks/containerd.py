"""containerd, on its own or inside a Kubernetes distribution: can it start a pod on the NVIDIA runtime?

What the running containerd says outranks its files. The files count for a copy of a node, and for the next restart.
"""

import posixpath
import shlex
from dataclasses import replace

from exporter.checks.verdict import Verdict, failed, passed, skipped, warned
from exporter.host.facts import Containerd, ContainerdConfig, Facts, Handler, Unknown, known, maybe
from exporter.host.system import OPERATOR

# `nvidia-ctk runtime configure` is no advice: before containerd 2.0, its drop-in can drop runc and so kill CRI.
_APPLY = "nvidia-gpu-remediator apply containerd_runtime_missing"
_EXTEND_BASE = 'Begin the template with {{ template "base" . }}, and drop the tables that the base has.'
# The file that a person edits, where containerd's own config is rendered.
_SOURCES = {
    "microk8s": "/var/snap/microk8s/current/args/containerd-template.toml",
    "k0s": "/etc/k0s/containerd.d/nvidia.toml",
}
_NOT_SERVING = {
    "stopped": "containerd is not running: nothing listens on {socket}",
    "no_cri": "containerd runs, but its CRI plugin is dead, so no pod can start",
    "not_ready": "containerd's CRI plugin says that it is not ready",
}


def down(facts: Facts) -> Verdict:
    containerd = _containerd(facts)
    status, unit = maybe(containerd.cri), containerd.service.unit
    if status and status.state == "ready":
        return passed("containerd says over CRI that it is ready")
    config = maybe(containerd.config) if _files_count(facts) else None
    if config and not config.cri_enabled and not config.refused:
        if not containerd.has_kubelet:
            return skipped("containerd's CRI plugin is off, and no kubelet needs it")
        return failed(
            "containerd's CRI plugin is in disabled_plugins, so the kubelet cannot run pods", enable_cri(containerd)
        )
    stopped = status.state == "stopped" if status else containerd.service.running is False
    if stopped and not containerd.enabled and not containerd.has_kubelet:
        return skipped(f"{unit} is switched off, and no kubelet needs it")
    if status:
        if status.state == "no_cri" and config and not config.handler and not containerd.has_kubelet:
            return skipped("containerd does not serve CRI, and no kubelet needs it")
        return _down(containerd, _NOT_SERVING[status.state].format(socket=status.socket))
    known(containerd.cri)
    if not _files_count(facts) or containerd.service.running is None:
        return skipped("there is no running containerd to ask")
    if stopped:
        return _down(containerd, f"{unit} is not running")
    return passed(f"{unit} is running, by systemd's records")


def runtime_missing(facts: Facts) -> Verdict:
    containerd = _containerd(facts)
    if verdict := harmful_template(containerd):
        return verdict
    if not containerd.running:
        if not _files_count(facts):
            return skipped(f"containerd's config belongs to {known(facts.owners).toolkit}, and it could not be asked")
        verdict = _judge_config(facts, known(containerd.config))
        if verdict.status == "pass":
            known(containerd.cri)
        return verdict
    now = _judge_config(facts, containerd.running)
    if not _files_count(facts):
        return now
    if now.status == "fail":
        return _with_cause(facts, now)
    if containerd.edited:
        later = _judge_config(facts, known(containerd.config))
        if later.status == "fail":
            return replace(later, summary=f"from its next restart on, {later.summary}")
    config = maybe(containerd.config)
    if config and config.ignored_handler and not containerd.running.handler:
        return _judge_config(facts, config)
    return now


def template_bare(facts: Facts) -> Verdict:
    containerd = _containerd(facts)
    templates = known(containerd.templates)
    lost = f"{containerd.distribution}'s cgroup, CNI, sandbox image and registry settings are lost"
    if templates and templates[0].kind == "bare":
        fix = f"{shlex.join(['rm', templates[0].path])} && {_restart(containerd)}"
        return failed(f"{templates[0].path} replaces containerd's whole config with two lines", fix, [lost])
    if known(containerd.rendered_bare):
        summary = f"containerd still runs on a config rendered from the two-line template ({containerd.config_path})"
        return failed(summary, _restart(containerd), [lost])
    if templates and templates[0].kind == "partial":
        return warned(f"{templates[0].path} replaces the base template", _EXTEND_BASE, [lost])
    if bare := [template.path for template in templates if template.kind == "bare"]:
        return warned(f"{bare[0]} is the two-line template, but another outranks it", shlex.join(["rm", bare[0]]))
    return passed("no bare template is in use")


def restart_pending(facts: Facts) -> Verdict:
    containerd = _containerd(facts)
    unit, owner = containerd.service.unit, known(facts.owners).toolkit
    if containerd.service.started is None:
        return skipped(f"systemd is not running {unit}")
    if owner and not (containerd.running and _files_count(facts)):  # it may rewrite a file without changing it
        return skipped(f"the container toolkit belongs to {owner}, which restarts containerd by itself")
    changed = _not_in_force(containerd)
    if not changed:
        return passed(f"{unit} has taken up the last change to the NVIDIA runtime's config")
    known(containerd.templates)
    config = known(containerd.config)
    if config.refused or config.dead_cri or harmful_template(containerd):
        return skipped(f"{unit} cannot use the changed config: see containerd_runtime_missing")
    summary = f"the NVIDIA runtime's config changed after {unit} started"
    return failed(summary, _restart(containerd), [f"{path} is newer than the service" for path in changed])


def handler_name(facts: Facts, config: ContainerdConfig) -> str:
    """Return the name of the handler that GPU pods use here, or should."""
    if facts.expected.runtime_class:
        return facts.expected.runtime_class
    handler, owners = config.handler, maybe(facts.owners)
    # The Operator's pods ask for nvidia, whatever other names a distribution has given to NVIDIA's runtime.
    if handler is None or (owners and owners.toolkit == OPERATOR and handler.name != config.default_runtime):
        return "nvidia"
    return handler.name


def config_is_usable(facts: Facts) -> bool:
    """Return whether containerd could start GPU pods after a restart on its files as they are."""
    return _judge_config(facts, known(_containerd(facts).config)).status != "fail"


def leftover_toolkit(facts: Facts) -> Verdict | None:
    """A handler on a toolkit that the GPU Operator left behind, and that still looks for the Operator's driver."""
    containerd, owners = _containerd(facts), known(facts.owners)
    config = containerd.running or maybe(containerd.config)
    if not config or not config.handler or owners.toolkit or owners.driver or not known(containerd.absent_driver_root):
        return None
    directory = posixpath.dirname(config.handler.binary)
    fix = f"Drain the node and remove {directory}."
    if not containerd.is_rancher:  # those find the host's own runtime by themselves
        fix += f" Set the handler's BinaryName to /usr/bin/nvidia-container-runtime in {_source(containerd)}."
    toolkit = maybe(facts.toolkit)
    if toolkit and not toolkit.runtime:
        fix += " Install the container toolkit."
    return failed(
        f"containerd's {config.handler.name} handler runs a toolkit that the GPU Operator left over in {directory}",
        f"{fix} Then run: {_restart(containerd)}",
        [f"that toolkit looks for the driver in {containerd.absent_driver_root}, where there is none"],
    )


def enable_cri(containerd: Containerd) -> str:
    """Return what a person does about a CRI plugin that is switched off."""
    return (
        f"Take the CRI plugin out of disabled_plugins in {_source(containerd)}, make sure that runc's SystemdCgroup "
        f"agrees with the kubelet's cgroupDriver, then run: {_restart(containerd)}"
    )


def _files_count(facts: Facts) -> bool:
    """A system such as Talos or Bottlerocket keeps containerd's config and programs in places of its own."""
    return known(facts.owners).toolkit in ("", OPERATOR)


def _down(containerd: Containerd, summary: str) -> Verdict:
    """Fail, with the cause where the files show one."""
    config, template = containerd.config, harmful_template(containerd)
    if template and known(containerd.templates)[0].kind == "duplicate":
        cause = template.summary
    elif isinstance(config, Unknown):
        cause = config.reason
    else:
        cause = config.refused or config.dead_cri
    journal = shlex.join(["journalctl", "--unit", containerd.service.unit])
    fix = f"Find the cause in `{journal}`, correct it, then run: {_restart(containerd)}"
    return failed(f"{summary}: {cause}" if cause else summary, fix)


def _with_cause(facts: Facts, now: Verdict) -> Verdict:
    """Explain by the files why the running containerd has no usable handler."""
    containerd = _containerd(facts)
    config = maybe(containerd.config)
    if config is None:
        return now
    later = _judge_config(facts, config)
    if later.status == "fail":
        return later
    if containerd.edited:
        summary = f"{now.summary}: it has not been restarted since its config was corrected"
        return failed(summary, _restart(containerd), now.evidence)
    summary = f"{now.summary}, although it started on a config that should give it one"
    fix = f"Compare `crictl info` with {containerd.config_path}, and look for ignored keys in containerd's journal."
    return failed(summary, fix, [*now.evidence, *_sources(containerd, config)])


def _judge_config(facts: Facts, config: ContainerdConfig) -> Verdict:
    containerd = _containerd(facts)
    if config.refused:
        return failed(f"containerd cannot use its config: {config.refused}", _correct_config(config))
    if not config.cri_enabled:
        return skipped("containerd's CRI plugin is off")
    name = handler_name(facts, config)
    handler = config.named(name)
    if config.dead_cri and (handler or config.default_runtime != name):
        fix = f"Add the table of the runtime {config.default_runtime}, then run: {_restart(containerd)}"
        return failed(f"containerd's CRI plugin cannot start: {config.dead_cri}", fix, _sources(containerd, config))
    if handler is None:
        return _judge_absence(facts, config, name)
    if problem := _handler_problem(facts, config, handler):
        fix = f"Correct the {name} table in {_source(containerd)}, then run: {_restart(containerd)}"
        if not handler.binary_exists:
            fix = "Reinstall the container toolkit, or correct the handler's BinaryName."
        return failed(f"containerd's {name} handler {problem}", fix, _sources(containerd, config))
    subject = "the running containerd" if config is containerd.running else "containerd's config"
    return leftover_toolkit(facts) or passed(f"{subject} has a usable {name} handler")


def _judge_absence(facts: Facts, config: ContainerdConfig, name: str) -> Verdict:
    """Judge a config without the handler. That is a fault only where something needs one."""
    containerd, owner = _containerd(facts), known(facts.owners).toolkit
    summary, evidence = f"containerd has no {name} handler", _sources(containerd, config)
    if config.default_runtime == name:
        evidence.append(f"{name} is the default runtime, so the CRI plugin cannot start")
    elif owner == OPERATOR and not containerd.operator_configures:
        return skipped("the GPU Operator's toolkit, which adds the handler, is not running")
    elif facts.expected.runtime_class:
        evidence.append(f"--expect.runtime-class says that pods ask for {name}")
    elif not _files_count(facts):
        return skipped(f"containerd has no {name} handler, and {owner} may give pods their GPUs in another way")
    elif containerd.only_for_nerdctl:
        return skipped("nerdctl does not use CRI's handlers, and no kubelet is installed")
    elif _reads_specs(facts, config) and not config.ignored_handler:
        needed = known(containerd.handler_needed)
        if not needed:
            return passed("containerd has no nvidia handler, and nothing asks for one: it reads CDI specs by itself")
        summary += f", and pods need one: {needed}"
    if config.ignored_handler:
        summary += f": {config.ignored_handler}"
    return failed(summary, _add_handler(facts, containerd), evidence)


def _reads_specs(facts: Facts, config: ContainerdConfig) -> bool:
    return config.cdi_enabled and bool(known(facts.cdi).specs or known(facts.cdi).others)


def _not_in_force(containerd: Containerd) -> tuple[str, ...]:
    """Return the files whose changes only a restart would take up."""
    changed, running = known(containerd.changed), containerd.running
    if running is None:
        return changed
    config = known(containerd.config)
    if config.handler and config.handler != running.handler and containerd.edited:
        return changed or config.files
    same = (config.handler, config.default_runtime, config.cdi_enabled) == (
        running.handler,
        running.default_runtime,
        running.cdi_enabled,
    )
    # A template or an environment file shows in the config only after a restart.
    return tuple(path for path in changed if path not in config.files) if same else changed


def _sources(containerd: Containerd, config: ContainerdConfig) -> list[str]:
    if config is containerd.running:
        return [f"asked containerd through {containerd.socket}"]
    return [f"read {path}" for path in config.files] or [f"{containerd.config_path} is not there"]


def _source(containerd: Containerd) -> str:
    config = maybe(containerd.config)
    if containerd.distribution in _SOURCES:
        return _SOURCES[containerd.distribution]
    return " or ".join(config.files) if config and config.files else containerd.config_path


def _correct_config(config: ContainerdConfig) -> str:
    if not config.cri_enabled:
        return "Take the CRI plugin out of disabled_plugins, or name it io.containerd.grpc.v1.cri there."
    return "Give every config file the same version."


def _containerd(facts: Facts) -> Containerd:
    containerd = known(facts.containerd)
    assert containerd is not None  # the row's conditions have seen to it
    return containerd


def harmful_template(containerd: Containerd) -> Verdict | None:
    """A user's own template on which no pod can start. No repair touches it, and a restart would put it in force."""
    template = next(iter(maybe(containerd.templates) or ()), None)
    if template and template.kind == "duplicate":
        return failed(
            f"{template.path} repeats the nvidia table of the base template, so containerd cannot start",
            f"Remove the nvidia tables from the template, then run: {_restart(containerd)}",
            [f"{containerd.distribution} finds the NVIDIA runtime and writes that table by itself"],
        )
    if template and template.kind == "partial" and not containerd.default_cni:
        return failed(
            f"{template.path} replaces the base template, so the CNI settings are lost and no pod gets a network",
            f"{_EXTEND_BASE} Then run: {_restart(containerd)}",
            ["containerd falls back to /etc/cni/net.d, which has no config"],
        )
    return None


def _handler_problem(facts: Facts, config: ContainerdConfig, handler: Handler) -> str:
    if not handler.runtime_type:
        return "has no runtime_type"
    if not _files_count(facts):
        return ""
    if not handler.runtime_type.startswith("io.containerd.runc.") and not handler.binary:  # Kata, gVisor and the like
        return ""
    if not handler.binary:
        return "has no BinaryName, so it runs plain runc"
    if not handler.binary_exists:
        return f"runs {handler.binary}, which is not there"
    if config.systemd_cgroup is not None and handler.systemd_cgroup != config.systemd_cgroup:
        return f"has SystemdCgroup = {str(handler.systemd_cgroup).lower()}, unlike runc"
    return ""


def _add_handler(facts: Facts, containerd: Containerd) -> str:
    toolkit = maybe(facts.toolkit)
    fix = _restart(containerd)  # K3s and RKE2 look for the runtime when they start
    standalone = containerd.distribution == "containerd"
    if containerd.distribution in _SOURCES or (standalone and known(facts.owners).toolkit):
        return f"Add the handler to {_source(containerd)}, then run: {fix}"
    if containerd.is_rancher and known(facts.owners).toolkit == OPERATOR:
        return (
            "In the GPU Operator's toolkit.env, set CONTAINERD_CONFIG and CONTAINERD_SOCKET to the paths of "
            f"{containerd.distribution}'s own containerd. If they are right, run: {fix}"
        )
    if standalone:
        fix = _APPLY
    return f"Install the container toolkit, then run: {fix}" if toolkit and not toolkit.runtime else fix


def _restart(containerd: Containerd) -> str:
    return shlex.join(["systemctl", "restart", containerd.service.unit])
