"""When a Slurm node is drained, when its repair may begin, and when it is resumed."""

from collections.abc import Sequence
from dataclasses import replace

from exporter.checks.catalogue import BY_NAME
from remediator.execute.journal import Run
from remediator.guard import ruling as rulings
from remediator.guard import slurm
from remediator.guard.ruling import Ruling, Situation
from remediator.guard.slurm import Node, Slurm
from remediator.plan.model import exceeds

_NEEDS_A_PERSON = "It needs a person: on the node, run `nvidia-gpu-remediator guard --dry-run`."


def settle(scheduler: Slurm, ruling: Ruling, situation: Situation, *, dry_run: bool) -> tuple[Ruling, Node]:
    """Bring the node's drain in line with the ruling. Return what the ruling then comes to, and the node."""
    policy, node = situation.policy, scheduler.node()
    faults = [name for name in slurm.faults(situation.report, policy) if name in situation.lasting]
    is_next = ruling.decision == "repair" or ruling.reason == "Jobs"
    needs_the_node = is_next and rulings.needs_the_gpus(ruling.plan)
    if not faults and not needs_the_node:
        return _release(scheduler, node, ruling, situation, dry_run=dry_run)

    if not dry_run:
        advice = _NEEDS_A_PERSON if ruling.decision == "refuse" else slurm.WHAT_TO_DO
        node = scheduler.drain(slurm.reason(faults or ruling.plan.checks, advice), policy)
    would_drain = dry_run and not node.is_someone_elses and scheduler.has_room(policy)
    if not node.is_ours and not node.is_someone_elses and not would_drain:
        spent = "Too many nodes are drained by their guards already, so this one is not. The limit is maxDisrupted."
        if needs_the_node or ruling.decision == "wait":
            return replace(ruling, decision="wait", reason="Budget", message=spent), node
        return replace(ruling, message=f"{ruling.message} {spent}".strip()), node
    return (in_the_way(node, ruling) or ruling if needs_the_node else ruling), node


def only_look(scheduler: Slurm, ruling: Ruling) -> tuple[Ruling, Node]:
    """Under the policy's dryRun nothing resumes a node, so a drain that has outlived its fault needs a person."""
    node = scheduler.node()
    if node.is_ours and ruling.decision == "nothing":
        message = "No check fails, but the node stays drained, since the policy has dryRun. Resume it yourself."
        return replace(ruling, decision="refuse", reason="DryRun", message=message), node
    return ruling, node


def in_the_way(node: Node, ruling: Ruling) -> Ruling | None:
    """Return what a repair that takes the GPUs away must wait for on this node."""
    if node.is_someone_elses:
        message = f"Someone else has taken the node out of service ({node.reason or 'for a reboot'}), so it is theirs."
        return replace(ruling, decision="wait", reason="Cordoned", message=message)
    if node.is_rebooting:
        return replace(ruling, decision="wait", reason="Rebooting", message="Slurm is about to reboot the node.")
    if node.has_jobs:
        return replace(ruling, decision="wait", reason="Jobs", message="Waiting for the node's Slurm jobs to finish.")
    return None


def _release(
    scheduler: Slurm, node: Node, ruling: Ruling, situation: Situation, *, dry_run: bool
) -> tuple[Ruling, Node]:
    """Resume a node that we drained, once it is known to work."""
    if not node.is_ours or ruling.decision == "repair" or slurm.faults(situation.report, situation.policy):
        return ruling, node
    if run := _unverified(situation.runs):
        message = (
            f"Repair {int(run.id)} was not verified. On the node, read `nvidia-gpu-remediator history {int(run.id)}`, "
            f"then {'run `nvidia-gpu-remediator ack`' if run.state == 'failed' else 'resume the node'}."
        )
        if not dry_run:
            node = scheduler.drain(message, situation.policy)
        return replace(ruling, decision="refuse", reason="Unverified", message=message), node
    covers = situation.policy.fence.covers
    for verdict in situation.report.verdicts:
        impact = BY_NAME[verdict.name].impact
        if verdict.status == "unknown" and (impact != "alert_only" or covers(verdict.name, impact)):
            message = f"The node stays drained while {verdict.name} is unknown: {verdict.summary}."
            return replace(ruling, decision="wait", reason="Undiagnosed", message=message), node
    if not dry_run:
        node = scheduler.resume()
    if node.is_rebooting:
        return in_the_way(node, ruling) or ruling, node
    done = "The checks pass, so the node " + ("would be resumed." if dry_run else "was resumed.")
    return replace(ruling, message=f"{ruling.message} {done}".strip()), node


def _unverified(runs: Sequence[Run]) -> Run | None:
    """Return the last repair, if it may have left damage that no check sees."""
    failed = rulings.unresolved_failure(runs)
    if failed and exceeds(failed.disruption, "runtime_restart"):
        return failed
    return runs[-1] if runs and runs[-1].is_unproved and not runs[-1].acknowledged else None
