"""`ack`: a person's word that the node's faults so far are dealt with."""

import argparse
import os
from collections.abc import Sequence

from exporter.commands import host_flags
from exporter.host import kernel, system
from exporter.host.facts import maybe
from remediator.commands import options, screen
from remediator.errors import RefusedError, WriteError
from remediator.execute import records
from remediator.execute.engine import Engine


def main(argv: Sequence[str]) -> int:
    description = (
        "Declare this node's faults dealt with: mark the Xids logged so far, lift a quarantine, forget GPUs that\n"
        "are gone, and allow a reboot or a restart that has failed once. What the driver still reports stays.\n"
        "In the host pod's exporter container, with --host.root=/host, it only marks the Xids."
    )
    args = options.parser("ack", description, "0 done, 1 refused, 2 wrong usage.").parse_args(argv)
    engine = options.engine(args)
    if os.geteuid() != 0 or not _is_this_node(engine):
        options.require_own_host(args)
    lines = _everything(engine) if engine.machine.live else _only_the_xids(engine, args)
    screen.show(map(screen.plain, lines or ["There was nothing to acknowledge."]))
    if failing := [verdict.name for verdict in engine.report().failures]:
        screen.show(screen.labelled("NOTE", f"Still failing: {', '.join(failing)}."))
    return 0


def _is_this_node(engine: Engine) -> bool:
    """Return whether the root is that of the machine that we run on, and not a copy of some node's files."""
    return kernel.is_this_boot(system.boot_id(engine.machine.root))


def _everything(engine: Engine) -> list[str]:
    done = engine.ack()
    return [
        *(f"Marked as dealt with: {fault}" for fault in done.faults),
        *(f"Released {entry.address or 'this node'}: {entry.reason}" for entry in done.history.quarantined),
        *([f"Forgot that the node had {len(done.history.gpus)} GPUs"] if done.history.gpus else []),
        *(f"Failed repair {int(run)} no longer holds back another" for run in done.runs),
    ]


def _only_the_xids(engine: Engine, args: argparse.Namespace) -> list[str]:
    """Mark the Xids from a container that sees the node's files, and may write none but those in its /run."""
    root = engine.machine.root
    position = records.log_position(root, host_flags.settings(args))
    log = maybe(engine.look().kernel_log)
    if log is None:
        raise RefusedError("The kernel log or its marks cannot be read here, so nothing was marked. doctor says why.")
    faults = [fault for fault in (*log.unresolved, *log.other) if fault.slot]
    try:
        if faults:
            records.mark(root, {fault.slot for fault in faults}, position, kernel.POD_MARKS_PATH)
    except WriteError as error:
        raise RefusedError(
            f"{error} Run this in a pod that may write to the node: kubectl debug node/NODE -it --profile=sysadmin "
            "--image=IMAGE -- nvidia-gpu-remediator ack --host.root=/host, with this pod's node and image."
        ) from None
    return [f"Marked as dealt with: {fault.summary}" for fault in faults]
