"""One pass of the catalogue over one set of facts."""

import logging
from dataclasses import replace

from exporter.checks.catalogue import CHECKS, SUBJECTS
from exporter.checks.verdict import Check, Verdict, skipped
from exporter.frozen import frozen
from exporter.host.facts import Facts, maybe
from exporter.host.packages import toolkit_packages
from exporter.host.root import UnreadableError

_log = logging.getLogger(__name__)
_MAX_EVIDENCE = 12
_MAX_TEXT = 600


@frozen
class Report:
    verdicts: tuple[Verdict, ...]  # in the catalogue's order
    facts: Facts | None = None  # None when no recent pass has finished

    def __getitem__(self, name: str) -> Verdict:
        return {verdict.name: verdict for verdict in self.verdicts}[name]

    @property
    def failures(self) -> tuple[Verdict, ...]:
        return tuple(verdict for verdict in self.verdicts if verdict.status == "fail")

    @property
    def by_subject(self) -> dict[str, tuple[Verdict, ...]]:
        """The verdicts under each of the catalogue's subjects."""
        verdicts = {verdict.name: verdict for verdict in self.verdicts}
        return {
            subject: tuple(verdicts[check.name] for check in checks if check.name in verdicts)
            for subject, checks in SUBJECTS.items()
        }

    @property
    def components(self) -> dict[str, str]:
        """The version of each part of the stack that is there and tells it."""
        if self.facts is None:
            return {}
        facts = self.facts
        loaded, kernel, libraries = maybe(facts.loaded), maybe(facts.kernel), maybe(facts.libraries)
        packages, fabric, containerd = maybe(facts.packages), maybe(facts.fabric), maybe(facts.containerd)
        next_kernel = maybe(facts.next_kernel)
        toolkit = toolkit_packages(packages) if packages else []
        found = {
            "module_loaded": loaded.version if loaded else "",
            "module_on_disk": maybe(kernel.module.version) if kernel and kernel.module else "",
            "libraries": libraries.version if libraries else "",
            "toolkit": toolkit[0].version if toolkit else "",
            "fabric_manager": maybe(fabric.version) if fabric else "",
            "containerd": containerd.version if containerd else "",
            "kernel": kernel.release if kernel else "",
            "next_kernel": next_kernel.release if next_kernel else "",
        }
        return {component: plain(version) for component, version in found.items() if version}


def evaluate(facts: Facts) -> Report:
    return Report(tuple(_tidy(check, _judge(check, facts)) for check in CHECKS), facts)


def all_unknown(reason: str) -> Report:
    return Report(tuple(Verdict("unknown", reason, name=check.name) for check in CHECKS))


def _judge(check: Check, facts: Facts) -> Verdict:
    if check.name in facts.expected.disabled_checks:
        return skipped("it is switched off by --host.disable-check")
    try:
        if reason := _reason_to_skip(check, facts):
            return skipped(reason)
        verdict = check.judge(facts)
    except UnreadableError as error:
        return Verdict("unknown", str(error))
    except Exception as error:  # one check's defect must not cost the others
        _log.exception("check %s crashed", check.name)
        return Verdict("unknown", f"the check crashed ({type(error).__name__}); please report this")
    if verdict.status == "fail" and check.settles and (facts.just_booted or facts.packages_busy):
        cause = "the node has just booted" if facts.just_booted else "a package manager is at work"
        return Verdict("unknown", f"{cause}, so this may pass: {verdict.summary}", evidence=verdict.evidence)
    return verdict


def _reason_to_skip(check: Check, facts: Facts) -> str:
    """One condition that is known to be unmet is enough, even if another cannot be told."""
    doubts = []
    for condition in check.applies:
        try:
            if reason := condition.unmet(facts):
                return reason
        except UnreadableError as error:
            doubts.append(error)
    if doubts:
        raise doubts[0]
    return ""


def _tidy(check: Check, verdict: Verdict) -> Verdict:
    evidence = [plain(line) for line in dict.fromkeys(verdict.evidence)]
    if len(evidence) > _MAX_EVIDENCE:
        evidence[_MAX_EVIDENCE:] = [f"and {len(evidence) - _MAX_EVIDENCE} more"]
    fix = plain(verdict.fix, limit=None)  # half a command is worse than a long one
    impact = (verdict.impact or check.impact) if verdict.status == "fail" else None
    summary = plain(verdict.summary)
    return replace(verdict, name=check.name, summary=summary, fix=fix, evidence=tuple(evidence), impact=impact)


def plain(text: str, limit: int | None = _MAX_TEXT) -> str:
    """Names come from the host's files, and must stay text on a terminal or a page."""
    if limit and len(text) > limit:
        text = text[:limit] + "..."
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
