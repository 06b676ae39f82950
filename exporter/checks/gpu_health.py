"""GPU faults that have no automatic repair: they need a person, or only cost speed.

Apart from the kernel log's, these are the signs of exporter/gpu/health.py, as the host's nvidia-smi shows them.
"""

from dataclasses import replace

from exporter.checks import commands, gpus
from exporter.checks.verdict import Verdict, counted, failed, passed, skipped, warned
from exporter.gpu import health
from exporter.host.facts import Facts, Fault, attempt, known, maybe

# One look cannot tell these from a passing state or a choice. Their alerts wait for them to last.
ONLY_WARN = frozenset(
    ("hardware_slowdown", "slower", "hotter", "vbios_differs", "ecc_mode_differs", "power_limit_differs")
)

_CONNECT_THE_CABLE = "Power the node off, and connect or reseat the GPU's power cables."
_ASK_THE_VENDOR = "Run nvidia-bug-report.sh, and send the result to the hardware's vendor."
# The Xids that point at the hardware. Any other that asks for a person only warns.
_XID_ADVICE = {
    54: _CONNECT_THE_CABLE,
    74: "Read `nvidia-smi nvlink -e`, and reset the GPU. If it comes again, reseat the GPU or its bridge.",
    **dict.fromkeys((167, 168, 169, 173, 175), _ASK_THE_VENDOR),
}
_Found = tuple[str, str, str]  # a GPU's address, the sign, and the words


def needs_inspection(facts: Facts) -> Verdict:
    log = maybe(facts.kernel_log)
    lines = [*log.suspect, *(fault for fault in log.other if _is_loose_cable(facts, fault))] if log else []
    logged = [(gpus.address_of(facts, fault), fault) for fault in sorted(lines, key=lambda fault: not _advice(fault))]
    told = _faults(_findings(facts, "gpu_needs_inspection"))
    if not logged and not told:
        if known(facts.kernel_log) is None:
            return skipped("this root has no kernel log")
        return passed("the driver has logged nothing that needs a person")
    evidence = [
        *(f"{address}: {words}" for address, _, words in told),
        *(f"kernel log: {f.summary}" for _, f in logged),
    ]
    addresses = {address for address, *_ in told} | {address for address, fault in logged if fault.kind != "sxid"}
    advice = _advice(logged[0][1]) if logged else ""
    if logged and (advice or not told):
        summary = logged[0][1].summary
        fix = f"{advice or _ASK_THE_VENDOR} Afterwards, `{commands.ACKNOWLEDGE}` or a reboot clears this."
    else:
        summary, fix = f"GPU {evidence[0]}", "Read `nvidia-smi -q` and the kernel log. A reset of the GPU may help."
    if advice or told:
        return failed(summary, fix, evidence, addresses)
    return replace(warned(summary, fix, evidence), gpus=tuple(sorted(addresses)))


def inforom_corrupt(facts: Facts) -> Verdict:
    fix = "Power-cycle the node when it is idle. If the InfoROM stays corrupt, ask the vendor to replace the GPU."
    return _verdict(facts, "gpu_inforom_corrupt", "no InfoROM is corrupt", "no GPU tells the state of its InfoROM", fix)


def nvlink_degraded(facts: Facts) -> Verdict:
    fix = (
        "Read `nvidia-smi nvlink -s` and Fabric Manager's log. Drain the node and reset its GPUs. "
        "If a link stays down, ask the vendor."
    )
    return _verdict(
        facts, "gpu_nvlink_degraded", "no NVLink is missing", "nothing tells which NVLinks should be up", fix
    )


def slowed_down(facts: Facts) -> Verdict:
    fix = "For heat, check the fans, the airflow and the heat sink. Otherwise check the power supplies and cables."
    return _verdict(facts, "gpu_slowed_down", "no GPU is too hot or slowed down", "no GPU tells what slows it", fix)


def outlier(facts: Facts) -> Verdict:
    fix = "If it lasts, read `nvidia-smi -q -d PERFORMANCE,CLOCK,TEMPERATURE`, and check that GPU's cooling."
    return _verdict(facts, "gpu_outlier", "the busy GPUs run alike", "too few like GPUs are busy to compare", fix)


def settings_differ(facts: Facts) -> Verdict:
    fix = "Unless it is meant, align it. `nvidia-smi -pl` sets the power limit, and `nvidia-smi -e` the ECC mode."
    return _verdict(facts, "gpu_settings_differ", "like GPUs are set alike", "too few like GPUs to compare", fix)


def _verdict(facts: Facts, check: str, if_well: str, if_unseen: str, fix: str) -> Verdict:
    if known(facts.gpu_states) is None:
        return skipped("only the driver knows this, and it was not asked")
    judged = _findings(facts, check)
    if not judged:
        return skipped(if_unseen)
    faults = sorted(_faults(judged), key=lambda found: found[1] in ONLY_WARN)
    if not faults:
        return passed(if_well)
    addresses = tuple(sorted({address for address, _, _ in faults}))
    summary = f"GPU {faults[0][0]}: {faults[0][2]}"
    if len(addresses) > 1:
        summary += f" (and {counted(len(addresses) - 1, 'more GPU')})"
    evidence = [f"{address}: {words}" for address, _, words in faults] if len(faults) > 1 else []
    if faults[0][1] in ONLY_WARN:
        return replace(warned(summary, fix, evidence), gpus=addresses)
    return failed(summary, fix, evidence, addresses)


def _findings(facts: Facts, check: str) -> list[_Found]:
    return [
        (state.address, sign, words)
        for state in maybe(facts.gpu_states) or ()
        for sign, words in state.findings
        if health.BY_NAME[sign].check == check
    ]


def _faults(judged: list[_Found]) -> list[_Found]:
    return [found for found in judged if found[2]]


def _advice(fault: Fault) -> str:
    if fault.kind == "power_cable_missing":
        return _CONNECT_THE_CABLE
    return _XID_ADVICE.get(fault.code or 0, "") if fault.kind == "xid" else ""


def _is_loose_cable(facts: Facts, fault: Fault) -> bool:
    """Where the cable keeps the GPU from starting, gpu_missing already gives it as the cause."""
    if fault.kind != "power_cable_missing":
        return False
    missing = maybe(attempt(lambda: gpus.missing(facts)))
    return not (missing and gpus.address_of(facts, fault) in missing.gpus)
