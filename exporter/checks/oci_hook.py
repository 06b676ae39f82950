"""NVIDIA's OCI hook, which Podman and CRI-O run for every container once its file is in their hooks directory."""

import shlex

from exporter.checks import crio, podman
from exporter.checks.verdict import Condition, Verdict, failed, passed, warned
from exporter.host.facts import Facts, known, maybe
from exporter.host.facts.engines import OciHook, nvidia_runtime


def _why_absent(facts: Facts) -> str:
    if not {"podman", "crio"} & set(known(facts.runtimes)):
        return "neither Podman nor CRI-O is installed"
    return "" if known(known(facts.engines).hooks) else "there is no OCI hook of NVIDIA's"


PRESENT = Condition("an OCI hook of NVIDIA's", _why_absent)


def broken(facts: Facts) -> Verdict:
    engines = known(facts.engines)
    hooks = known(engines.hooks)
    for hook in hooks:
        if problem := problem_of(facts, hook):
            verdict = failed if _does_harm(facts, hook) else warned
            return verdict(f"the OCI hook {hook.path} {problem}", shlex.join(["rm", hook.path]))
    doubled = {spec.path for spec in podman.readable_specs(facts)} & set(known(engines.specs_beside_hook))
    if doubled:
        return warned(
            f"the OCI hook {hooks[0].path} conflicts with the CDI spec {min(doubled)}: a CUDA image gets both",
            f"Remove {hooks[0].path} once every container asks for its GPUs with --device.",
        )
    return passed(f"{hooks[0].path} is usable")


def problem_of(facts: Facts, hook: OciHook) -> str:
    if hook.invalid:
        return "is not a valid hook file, so no container starts"
    if not hook.program_exists:
        return f"runs {hook.program}, which is not there, so it gives no container a GPU"
    if refuses_to_run(facts):
        return f"fails every container that asks it for a GPU, since the toolkit's mode is {known(facts.toolkit).mode}"
    return ""


def refuses_to_run(facts: Facts) -> bool:
    """The hook refuses these modes of the toolkit, unless NVIDIA's runtime has taken it out of the container's spec."""
    return known(facts.toolkit).mode in ("cdi", "csv") and not _crio_has_runtime(facts)


def has_another_way(facts: Facts) -> bool:
    """Return whether containers can get their GPUs without the hook."""
    if crio.in_use(facts):
        return _crio_has_runtime(facts) or bool(known(facts.cdi).specs)
    return bool(podman.readable_specs(facts))


def _does_harm(facts: Facts, hook: OciHook) -> bool:
    """An engine passes over a hook whose program is gone, which matters only where nothing has replaced it."""
    if not crio.in_use(facts) and not podman.serves_the_gpus(facts):
        return False
    return hook.invalid or hook.program_exists or not has_another_way(facts)


def _crio_has_runtime(facts: Facts) -> bool:
    config = maybe(crio.of(facts).config) if crio.in_use(facts) else None
    return bool(config and nvidia_runtime(config.runtimes))
