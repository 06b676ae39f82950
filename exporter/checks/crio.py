"""CRI-O: does it run, would it start again, and has it a way to give a pod a GPU?

It has three: NVIDIA's runtime as a handler, NVIDIA's OCI hook, and CDI specs, which it always reads.
"""

import posixpath

from exporter.checks.verdict import Condition, Verdict, failed, passed, skipped
from exporter.host.crio import LOW_LEVEL_RUNTIMES, TOOLKIT_CONFIG, UNIT
from exporter.host.facts import Facts, known, maybe
from exporter.host.facts.cri import CriStatus
from exporter.host.facts.engines import Crio, CrioConfig, OciRuntime, nvidia_runtime

RESTART = "systemctl restart crio"


def find(facts: Facts) -> Crio | None:
    return known(known(facts.engines).crio) if "crio" in known(facts.runtimes) else None


def of(facts: Facts) -> Crio:
    crio = find(facts)
    assert crio is not None  # the row's conditions have seen to it
    return crio


def in_use(facts: Facts) -> bool:
    crio = find(facts)
    if crio is None:
        return False
    return bool(crio.service.running or (crio.enabled and not maybe(facts.containerd)))


IN_USE = Condition("CRI-O", lambda facts: "" if in_use(facts) else "CRI-O does not run this node's pods")


def down(facts: Facts) -> Verdict:
    crio = of(facts)
    if crio.service.running is False:
        config = maybe(crio.config)
        if cause := config and why_it_cannot_start(config):
            return failed(f"CRI-O is not running, and cannot start: {cause}", "Repair crio_runtime_missing first.")
        return failed(f"{UNIT} is enabled, but not running", "systemctl start crio")
    status = known(crio.status)
    if status is None and crio.service.running:
        return passed(f"{UNIT} runs; there is no socket here to ask it on")
    if status is None:
        return skipped(f"nothing tells whether {UNIT} runs")
    if status.state != "ready":
        return failed(f"{UNIT} runs, but CRI-O is not ready on {status.socket}", RESTART)
    return passed(f"CRI-O {status.version} answers")


def runtime_missing(facts: Facts) -> Verdict:
    crio = of(facts)
    config = known(crio.config)
    evidence = [f"read {path}" for path in config.files]
    if cause := why_it_cannot_start(config):
        return failed(f"CRI-O cannot start: {cause}", f"Correct that, then run: {RESTART}", evidence)
    if handler := handler_of(facts, config):
        if not handler.exists:
            summary = f"CRI-O's handler {handler.name} runs {handler.path}, which is not there"
            return failed(summary, f"Correct runtime_path in {handler.source}, then run: {RESTART}", evidence)
        if (own := known(crio.unlisted_runtime)) and handler.path.startswith("/usr/bin/"):
            summary = "NVIDIA's runtime finds neither runc nor crun, since CRI-O keeps its own off the PATH"
            return failed(summary, f"Add {own} to `runtimes` in {TOOLKIT_CONFIG}.", evidence)
        return passed("CRI-O has a usable nvidia handler")
    add = f"Add the handler under {crio.drop_in_directory}, then run: {RESTART}"
    if (name := facts.expected.runtime_class) and not known(facts.owners).toolkit:
        return failed(
            f"CRI-O has no {name} handler, which --expect.runtime-class says that pods ask for", add, evidence
        )
    if known(known(facts.engines).hooks):  # oci_hook_broken judges them
        return passed("CRI-O has no nvidia handler, and runs NVIDIA's OCI hook instead")
    cdi = known(facts.cdi)
    if cdi.specs or cdi.others:
        return passed("CRI-O has no nvidia handler, and needs none: it reads CDI specs by itself")
    if crio.unread_hook and _operator_is_stuck(facts):
        directory = posixpath.dirname(crio.unread_hook)
        summary = f"CRI-O does not run the GPU Operator's OCI hook, since its hooks_dir leaves out {directory}"
        return failed(summary, f"Add it to hooks_dir under {crio.drop_in_directory}, then run: {RESTART}", evidence)
    if owner := known(facts.owners).toolkit:
        return skipped(f"{owner} chooses how CRI-O gives a pod its GPUs")
    summary = "CRI-O has no nvidia handler, no OCI hook and no CDI spec, so no pod can get a GPU"
    return failed(summary, add, evidence)


def _operator_is_stuck(facts: Facts) -> bool:
    operator = maybe(facts.operator)
    progress = maybe(operator.progress) if operator else None
    return bool(progress and progress.state == "stuck")


def restart_pending(facts: Facts) -> Verdict:
    crio = of(facts)
    if not crio.service.running:
        return skipped(f"systemd is not running {UNIT}")
    config = known(crio.config)
    if why_it_cannot_start(config):
        return skipped("CRI-O cannot use its config: see crio_runtime_missing")
    status = known(crio.status)
    if status and status.handlers is not None:
        if difference := difference_from(facts, config, status):
            return failed(f"the running CRI-O {difference}, unlike its config", RESTART)
        return passed("the running CRI-O has taken up its config")
    if changed := known(crio.changed):
        summary = f"the NVIDIA runtime's config changed after {UNIT} started"
        return failed(summary, RESTART, [f"{path} is newer than the service" for path in changed])
    return passed(f"{UNIT} started after the last change to the NVIDIA runtime's config")


def handler_of(facts: Facts, config: CrioConfig) -> OciRuntime | None:
    """Return the handler that GPU pods ask for."""
    if name := facts.expected.runtime_class:
        return next((runtime for runtime in config.runtimes if runtime.name == name), None)
    return nvidia_runtime(config.runtimes)


def why_it_cannot_start(config: CrioConfig) -> str:
    """CRI-O drops a handler whose program is gone, unless it is the default."""
    if config.refused:
        return config.refused
    defined = {runtime.name: runtime for runtime in config.runtimes}
    default = defined.get(config.default_runtime)
    if default_is_undefined(config):
        return f"its default runtime is {config.default_runtime}, which no file defines"
    if default and default.is_nvidia and not default.exists:
        return f"its default runtime runs {default.path}, which is not there"
    for name in config.without_monitor:
        if defined[name].is_nvidia and defined[name].exists:
            return (
                f"it finds no conmon for the handler {name}, whose monitor_path in {defined[name].source} must name it"
            )
    return ""


def default_is_undefined(config: CrioConfig) -> bool:
    return config.default_runtime not in {"", *LOW_LEVEL_RUNTIMES, *(runtime.name for runtime in config.runtimes)}


def difference_from(facts: Facts, config: CrioConfig, status: CriStatus) -> str:
    """Return how the running CRI-O differs from the config over NVIDIA's runtime, or ""."""
    handler = handler_of(facts, config)
    if handler is None or not handler.exists or status.handlers is None:
        return ""
    running = status.handler(handler.name)
    if running is None:
        return f"has no handler {handler.name}"
    if running.binary and handler.path.startswith("/") and running.binary != handler.path:
        return f"runs {running.binary} as its handler {handler.name}"
    if config.default_runtime == handler.name and status.default_runtime not in ("", handler.name):
        return f"has {status.default_runtime} as its default runtime"
    return ""
