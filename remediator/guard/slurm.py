"""Draining, rebooting and resuming this node in Slurm.

Slurm keeps one reason for each node, anyone may replace it, and there is no conditional write. So a drain is ours only
by convention: its reason begins with PREFIX. The node is read again just before each change, which leaves a race of
one command's length. Slurm appends to a reason, as in " : reboot issued", so only the beginning is compared.

The budget has no lock either. A node that drains itself counts again afterwards, and withdraws if too many have. The
last one to stay has then seen all the others, so no more than the budget stay. If all withdraw, they try again later.
"""

import re
import socket
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from exporter.checks.report import Report
from exporter.process import Outcome
from remediator.cluster.policy import Policy
from remediator.errors import RepairError

PREFIX = "nvidia-gpu-guard:"
WHAT_TO_DO = "On the node, `nvidia-gpu-remediator guard --dry-run` says what comes next."

_FORMAT = "--Format=NodeList:|,NodeHost:|,StateComplete:|,Gres:|,Reason:"
_OUT_OF_SERVICE = frozenset({"drain", "drained", "draining", "down", "fail", "failing", "inval", "invalid_reg"})
_WITH_JOBS = frozenset({"allocated", "mixed", "completing", "draining", "failing"})
_MOST_CHECKS = 3


class SlurmError(RepairError):
    """Slurm did not answer, or refused a command."""


@dataclass(frozen=True)
class Node:
    name: str
    host: str
    states: frozenset[str]
    has_gpus: bool
    reason: str

    @property
    def is_ours(self) -> bool:
        return self.reason.startswith(PREFIX) and not self.states.isdisjoint(_OUT_OF_SERVICE)

    @property
    def is_rebooting(self) -> bool:
        return any(state.startswith("reboot") for state in self.states)

    @property
    def is_someone_elses(self) -> bool:
        if self.is_ours:
            return False
        return bool(self.reason) or self.is_rebooting or not self.states.isdisjoint(_OUT_OF_SERVICE)

    @property
    def has_jobs(self) -> bool:
        return not self.states.isdisjoint(_WITH_JOBS)


class Slurm:
    def __init__(self, ask: Callable[[Sequence[str]], Outcome], name: str = "") -> None:
        self._ask, self._name = ask, name

    def node(self) -> Node:
        """Return this node. Without a given name, it is the one whose name or host name is this machine's."""
        host = socket.gethostname()
        short = host.partition(".")[0]
        found = self._nodes(f"--nodes={self._name or short}")
        if not found and not self._name:
            found = [node for node in self._nodes() if node.host in (host, short)]
        if len(found) != 1:
            raise SlurmError(f"No partition has the node {self._name or short}. Give its name with --slurm.node.")
        self._name = found[0].name
        return found[0]

    def drain(self, text: str, policy: Policy) -> Node:
        """Drain the node with this reason, unless it is someone else's or the budget is spent. Return it as it is."""
        reason = " ".join(f"{PREFIX} {text}".split())
        node = self.node()
        if node.is_someone_elses or node.is_rebooting or node.reason == reason:
            return node
        if not node.is_ours:
            if self._places_left(policy) < 1:
                return node
            node = self.node()
            if node.is_someone_elses:
                return node
        self._run("scontrol", "update", f"nodename={node.name}", "state=drain", f"reason={reason}")
        if not node.is_ours and self._places_left(policy) < 0:
            self.resume()
        return self.node()

    def has_room(self, policy: Policy) -> bool:
        return self._places_left(policy) > 0

    def resume(self) -> Node:
        """Return the node to service, if the drain is still ours. Resuming would also call off a person's reboot."""
        node = self.node()
        if not node.is_ours or node.is_rebooting:
            return node
        self._run("scontrol", "update", f"nodename={node.name}", "state=resume")
        return self.node()

    def reboot(self) -> None:
        """Have Slurm reboot the node, which comes back still drained. With ASAP or a next state it would not."""
        node = self.node()
        if node.is_ours and not node.is_rebooting:
            self._run("scontrol", "reboot", f"reason={node.reason}", node.name)

    def cancel_reboot(self) -> None:
        node = self.node()
        if node.is_ours and node.is_rebooting:
            self._run("scontrol", "cancel_reboot", node.name)

    def _places_left(self, policy: Policy) -> int:
        nodes = self._nodes()
        return policy.budget(sum(node.has_gpus for node in nodes)) - sum(node.is_ours for node in nodes)

    def _nodes(self, *selection: str) -> list[Node]:
        """A node is listed once for each of its partitions. A reason may have several lines, and the first counts."""
        nodes = {}
        for line in self._run("sinfo", "--all", "--noheader", "--Node", _FORMAT, *selection).splitlines():
            cells = [cell.strip() for cell in line.split("|", 4)]
            if len(cells) == 5:
                name, host, state, resources, reason = cells
                states = frozenset(re.findall(r"[a-z_]+", state.lower()))
                nodes[name] = Node(name, host, states, "gpu" in resources, "" if reason == "none" else reason)
        return list(nodes.values())

    def _run(self, *argv: str) -> str:
        outcome = self._ask(argv)
        if outcome.code:
            said = outcome.error or (outcome.stderr + outcome.stdout).strip().partition("\n")[0]
            raise SlurmError(f"{argv[0]} failed: {said.rstrip('.')}.")
        return outcome.stdout


def faults(report: Report, policy: Policy) -> list[str]:
    """Return the failing checks that new jobs must be kept away from: those that fence a Kubernetes node."""
    return [verdict.name for verdict in report.failures if policy.fence.covers(verdict.name, verdict.impact or "")]


def reason(checks: Sequence[str], advice: str = WHAT_TO_DO) -> str:
    """Return one line that stays true, and says what to do, even if the guard never runs again."""
    more = f" and {len(checks) - _MOST_CHECKS} more" if len(checks) > _MOST_CHECKS else ""
    return f"{', '.join(checks[:_MOST_CHECKS])}{more}. {advice}"
