"""The refusals that hold for every containerd, whichever distribution brings it."""

from exporter.checks import catalogue as checks
from exporter.checks import containerd as judge
from exporter.host.facts import Containerd, known, maybe
from exporter.host.system import OPERATOR
from remediator.errors import RefusedError
from remediator.plan.case import Case

_OPERATOR_ADVICE = (
    "Read the log of its nvidia-container-toolkit-daemonset pod, and check that the toolkit's CONTAINERD_CONFIG and "
    "CONTAINERD_SOCKET name {config} and {socket}. Deleting that pod makes it write the config again."
)


def refuse_what_is_not_ours(case: Case) -> None:
    """Refuse to touch a containerd that an owner configures, or a toolkit that one has left behind.

    The two-line template is removed whoever wrote it, since no containerd works on it.
    """
    containerd, wanted = known(case.facts.containerd), _wanted(case)
    if not containerd or not wanted or case.wants(checks.CONTAINERD_TEMPLATE_BARE):
        return
    if owner := known(case.facts.owners).toolkit:
        verdict = case.report[wanted[0]]
        advice = verdict.fix
        config = maybe(containerd.config)
        if owner == OPERATOR and wanted[0] == checks.CONTAINERD_RUNTIME_MISSING and config and not config.refused:
            advice = _OPERATOR_ADVICE.format(config=containerd.config_path, socket=containerd.socket)
        raise RefusedError(
            f"The container toolkit belongs to {owner}, so containerd is left alone. Found: {verdict.summary}. {advice}"
        )
    if case.wants(checks.CONTAINERD_RUNTIME_MISSING) and (leftover := judge.leftover_toolkit(case.facts)):
        raise RefusedError(f"{leftover.summary}. Running containers may use it, so it is not removed. {leftover.fix}")


def refuse_for_bundled(case: Case, containerd: Containerd) -> None:
    """Refuse to edit or restart the containerd of MicroK8s or k0s. Installing a missing toolkit needs neither."""
    refuse_what_is_not_ours(case)
    config = maybe(containerd.config)
    lacks_the_toolkit = bool(config and config.handler) and not known(case.facts.toolkit).runtime
    for name in _wanted(case):
        if name != checks.CONTAINERD_RUNTIME_MISSING or not lacks_the_toolkit:
            verdict = case.report[name]
            raise RefusedError(
                f"{containerd.distribution} manages its own containerd. Found: {verdict.summary}. {verdict.fix}"
            )


def refuse_restart(case: Case, containerd: Containerd) -> None:
    """Refuse a restart onto a config with no usable handler, and the start of a service that did not fail."""
    missing = checks.CONTAINERD_RUNTIME_MISSING
    unrepaired = case.fails(missing) and not case.wants(missing)
    if case.wants(checks.CONTAINERD_RESTART_PENDING) and unrepaired and not judge.config_is_usable(case.facts):
        raise RefusedError(
            f"{checks.CONTAINERD_RESTART_PENDING} cannot be repaired while {missing} fails "
            f"({case.report[missing].summary}). Repair both at once."
        )
    # Beside other repairs, a stopped service only gets a note, and takes up their changes when it next starts.
    if case.wanted != {checks.CONTAINERD_DOWN} or case.installing:
        return
    unit, state = containerd.service.unit, case.survey.runtime.state
    if state == "inactive":
        raise RefusedError(f"{unit} was stopped on purpose, so it is not started. To start it: systemctl start {unit}")
    if not state:
        raise RefusedError(f"{unit} may have been stopped on purpose. If not, run: systemctl restart {unit}")


def _wanted(case: Case) -> list[str]:
    return [name for name in checks.CONTAINERD_FAULTS if case.wants(name)]
