"""Runs the steps that use a package manager or DKMS. Their exit codes lie, so each step reads the result for itself."""

import re
import shutil
from collections.abc import Sequence
from dataclasses import replace

from exporter.checks import commands, safety
from exporter.host import modules, packages, versions
from exporter.host.root import MIB
from exporter.process import Outcome
from remediator.errors import StepError
from remediator.execute import edits
from remediator.execute.job import Job, SkippedError, failure
from remediator.plan.actions import BRANCH, TOOLKIT, VERSION, Build, Choose, Fetch, Install, Manage, Pin
from remediator.plan.nvidia import modules as planned
from remediator.plan.packages.managers import MANAGERS, Manager

_BLANK = re.compile("|".join((BRANCH, VERSION, TOOLKIT)))
_COMPLAINT = re.compile(r"^(?:E: |W: (?:Failed|GPG)|Error: |Repository .* is invalid).*", re.M)
_FAILED_SCRIPT = re.compile(r"^.*(?:Error in \S+ scriptlet|scriptlet failed).*", re.M)
_FULL = "No space left on device"
_ROOM, _ROOM_FOR_A_DRIVER = 200 * MIB, 1024 * MIB
_NOTHING_INSTALLED = "No package was changed by this step."


class _UnfitError(Exception):
    """The packages are not on offer, or installing them would do harm. An optional package is then left out."""

    def __init__(self, problem: str, advice: str = "") -> None:
        super().__init__(problem)
        self.problem = problem
        self.advice = advice


def manage(job: Job, action: Manage) -> str:
    """Run a command that installs nothing, such as a refresh of the index."""
    tool, argv = MANAGERS[action.manager], _filled(job, action.argv)
    outcome = _patiently(job, tool, argv, job.timeouts.index)
    failed = outcome.code not in tool.fine
    if action.optional and not outcome.timed_out:
        return _note_complaint(job, outcome, failed=failed)
    if failed and action.reverts:
        edits.revert(job, action.reverts)
        raise StepError(f"The repository does not answer, so {action.reverts} is undone. {failure(argv, outcome)}")
    if failed:
        raise StepError(failure(argv, outcome))
    return ""


def choose(job: Job, action: Choose) -> str:
    """Find the newest version on offer that fits, and remember it for the blanks in later steps."""
    tool = MANAGERS[action.manager]
    offers = _offers(job, tool, _expanded(job, tool, action.argv))
    offered = _offered_versions(action.package, offers)
    fitting = [(name, version) for name, version in offered if _is_wanted(action, version)]
    if not fitting:
        others = list(dict.fromkeys(version for _, version in offered))[-8:]
        there = f" (there is {_listed(others)})" if others else ""
        raise _no_version(job, f"No fitting {action.package} is on offer{there}.")

    usable = [(name, version) for name, version in fitting if _has_modules(job, tool, action, version)]
    if not usable:
        raise _no_version(
            job,
            f"No fitting driver on offer has its signed module in {' and '.join(action.modules)}. "
            "Each kernel's module is built for one driver version. Update the kernel, reboot into it, then try again.",
        )

    newest_of_each_name = dict(usable).values()
    candidates = sorted(newest_of_each_name, key=versions.sort_key, reverse=True)
    for version in candidates:
        branch = version.partition(".")[0]
        if action.companion and (action.companion.replace(BRANCH, branch), version) not in offers:
            continue
        values = {action.blank: version}
        if action.blank == VERSION:
            values[BRANCH] = branch
        job.remember(values)
        return version
    raise _no_version(
        job, f"Driver {candidates[0]} is on offer, but no {action.companion} of that version, which this board needs."
    )


def pin(job: Job, action: Pin) -> str:
    """Write a file with its blanks filled in."""
    (text,) = _filled(job, [action.text])
    return edits.write(job, replace(action, text=text))


def fetch(job: Job, action: Fetch) -> str:
    """Download packages, and refuse a transaction that would do harm before it changes anything."""
    _require_room(job)
    try:
        _download(job, MANAGERS[action.manager], action)
    except _UnfitError as unfit:
        if not action.optional:
            raise StepError(f"{unfit.problem} {_NOTHING_INSTALLED}{unfit.advice}") from None
        job.remember({_left_out(action): unfit.problem})
        raise SkippedError(unfit.problem) from None
    if action.optional:
        job.remember({_left_out(action): ""})
    return ""


def install(job: Job, action: Install) -> str:
    """Install packages, and read back that each has the version that was asked for."""
    if action.optional and (reason := job.run.values.get(_left_out(action))):
        raise SkippedError(reason)
    tool, argv = MANAGERS[action.manager], _filled(job, action.argv)
    outcome = _patiently(job, tool, argv, job.timeouts.packages, finished_only=True)
    if outcome.code not in tool.fine:
        raise _failed_install(job, argv, outcome)
    if script := _FAILED_SCRIPT.search(outcome.stdout):
        raise StepError(f"A package's own script failed, although {argv[0]} reported success: {script[0].strip()}")
    for package in action.packages:
        name, version = _filled(job, package)
        found = _installed_versions(job, tool, name)
        if not found:
            raise StepError(f"{argv[0]} reported success, but {name} is not installed.")
        if version and version not in found:
            raise StepError(f"{argv[0]} reported success, but {name} is {found[0]}, not {version}.")
    return ""


def build(job: Job, action: Build) -> str:
    """Build the module with DKMS, unless the kernel has one that fits."""
    facts = job.look()
    problem = safety.misfit(facts, modules.for_kernel(job.root, action.kernel))
    if not problem:
        raise SkippedError("it has one")
    source = planned.buildable(facts)
    if source is None:
        raise StepError(f"DKMS has no source of driver {safety.driver_version(facts)}, and {problem}.")
    job.command(commands.build_command(source.name, source.version, action.kernel), job.timeouts.packages)
    built = modules.for_kernel(job.root, action.kernel)
    if problem := safety.misfit(facts, built) or safety.rejection(facts, built):
        raise StepError(f"DKMS reported success, but {problem}.")
    return f"{source.name} {source.version}"


def _note_complaint(job: Job, outcome: Outcome, *, failed: bool) -> str:
    """Remember what went wrong with a refresh, to explain a later step that finds no package."""
    complaint = ""
    if found := _COMPLAINT.search(outcome.stdout):
        complaint = found[0]
    elif failed:
        complaint = f"exit status {outcome.code}"
    job.remember({"index": complaint})
    return f"not every repository answered: {complaint}" if complaint else ""


def _expanded(job: Job, tool: Manager, argv: Sequence[str]) -> list[str]:
    """Return a search command in which each regular expression is replaced by the names that match it."""
    words = []
    for word in argv:
        names = []
        if tool.expand and word.startswith("^"):
            names = re.findall(r"^(\S+) ", job.machine.ask([*tool.expand, word], 120).stdout, re.M)
        words += names or [word]
    return words


def _offered_versions(package: str, offers: set[tuple[str, str]]) -> list[tuple[str, str]]:
    """Return the names and versions under which a package is on offer, oldest first."""
    found = []
    for name, version in offers:
        # Ubuntu keeps the name of a retired branch as a package that pulls in a newer one, and has that one's version.
        if name == package.replace(BRANCH, version.partition(".")[0]):
            found.append((name, version))
    return sorted(found, key=lambda offer: versions.sort_key(offer[1]))


def _is_wanted(action: Choose, version: str) -> bool:
    numbers = versions.numbers(version)
    branch = numbers[0] if numbers else 0
    if action.min_branch and branch < action.min_branch:
        return False
    if action.max_branch and branch > action.max_branch:
        return False
    return versions.satisfies(version, action.version)


def _has_modules(job: Job, tool: Manager, action: Choose, version: str) -> bool:
    names = [name.replace(BRANCH, version.partition(".")[0]) for name in action.modules]
    return all(_built_for(job, tool, name) == version for name in names)


def _built_for(job: Job, tool: Manager, name: str) -> str:
    """Return the driver version that a package's prebuilt module needs, or "" if there is no such package."""
    found = re.search(tool.built_for, job.machine.ask([*tool.describe, name], 120).stdout, re.M)
    return found[1] if found else ""


def _no_version(job: Job, problem: str) -> StepError:
    return StepError(f"{problem} {_NOTHING_INSTALLED}{_index_trouble(job)}")


def _download(job: Job, tool: Manager, action: Fetch) -> None:
    argv = _filled(job, action.argv)
    _require_offers(job, tool, action)
    _require_fitting_modules(job, tool, action)
    if tool.simulate:
        trial = job.machine.ask([word for word in (*argv, *tool.simulate) if word != tool.download_only], 120)
        if trial.code and action.optional:
            raise _UnfitError(f"{tool.name} cannot meet its dependencies.")
        _refuse_harm(tool, action, trial.stdout)
    outcome = _patiently(job, tool, argv, job.timeouts.packages)
    if outcome.code not in tool.fine or "it cannot be downloaded" in outcome.stdout:
        raise StepError(f"The packages cannot be downloaded. {_NOTHING_INSTALLED} {failure(argv, outcome)}")
    _refuse_harm(tool, action, outcome.stdout)


def _require_offers(job: Job, tool: Manager, action: Fetch) -> None:
    """Ask the index first, since `apt-get install --reinstall` succeeds when the version is no longer on offer."""
    wanted = [_filled(job, (name, version)) for name, version in action.packages if version or action.optional]
    if not wanted:
        return
    offers = _offers(job, tool, (*tool.offers, *(name for name, _ in wanted)))
    offers |= {(name, "") for name, _ in offers}
    if gone := [f"{name} {version}".strip() for name, version in wanted if (name, version) not in offers]:
        raise _UnfitError(f"No repository offers {_listed(gone)}.", _index_trouble(job))


def _require_fitting_modules(job: Job, tool: Manager, action: Fetch) -> None:
    """Refuse a prebuilt module of another driver version, which would take the driver's packages to that version."""
    for module in action.modules:
        name, driver = _filled(job, module)
        built_for = _built_for(job, tool, name)
        if not built_for:
            advice = " Boot a kernel that has a signed module, or install the driver's DKMS package."
            raise _UnfitError(f"No repository offers {name}.", advice + _index_trouble(job))
        if built_for == driver:
            continue
        advice = " Update the kernel, then try again."
        if versions.sort_key(built_for) > versions.sort_key(driver):
            advice = f" `nvidia-gpu-remediator install --expect.driver={built_for}` moves to it, with a reboot."
        raise _UnfitError(f"{name} is built for driver {built_for}, and this node's is {driver}.", advice)


def _refuse_harm(tool: Manager, action: Fetch, output: str) -> None:
    """Refuse a transaction that would remove an unrelated package, or add a kernel."""
    if unrelated := [name for name in tool.removals(output) if not re.fullmatch(action.may_remove, name)]:
        raise _UnfitError(f"Installing this would remove {_listed(unrelated)}.")
    if kernels := tool.added_kernels(output):
        raise _UnfitError(
            f"Installing this would add a kernel ({_listed(kernels)}), which might boot next without its modules.",
            " Update the kernel yourself, reboot into it, then try again.",
        )


def _left_out(action: Fetch | Install) -> str:
    """Return the key under which the run remembers why an optional package was left out."""
    return "left out: " + " ".join(name for name, _ in action.packages)


def _failed_install(job: Job, argv: Sequence[str], outcome: Outcome) -> StepError:
    sentences = []
    if _FULL in outcome.stdout:
        sentences.append("The disk is full.")
    if unfinished := _unfinished(job):
        sentences.append(f"{unfinished} is left unfinished: run `dpkg --configure -a`.")
    return StepError(" ".join([*sentences, failure(argv, outcome)]))


def _installed_versions(job: Job, tool: Manager, name: str) -> list[str]:
    rows = [line.split() for line in job.machine.ask([*tool.installed, name]).stdout.splitlines()]
    return [_upstream(row[1]) for row in rows if len(row) == 3 and row[2] == "installed"]


def _unfinished(job: Job) -> str:
    return _listed([package.name for package in packages.read(job.root).broken])


def _patiently(job: Job, tool: Manager, argv: Sequence[str], seconds: float, *, finished_only: bool = False) -> Outcome:
    """Run a command once no other process holds the package manager's lock."""
    outcomes = []

    def locked() -> str:
        if finished_only and not packages.is_busy(job.root) and (names := _unfinished(job)):
            raise StepError(f"dpkg has left {names} unfinished. Run `dpkg --configure -a`. {_NOTHING_INSTALLED}")
        outcome = job.attempt(argv, seconds)
        outcomes.append(outcome)
        if outcome.code and (complaint := re.search(tool.locked, outcome.stdout, re.M)):
            return complaint[0].strip()
        return ""

    if problem := job.wait(locked, job.timeouts.lock):
        raise StepError(
            f"Another process still holds {tool.name}'s lock after {job.timeouts.lock:.0f} s. "
            f"{_NOTHING_INSTALLED} Try again when it has finished.\n{problem}"
        )
    return outcomes[-1]


def _offers(job: Job, tool: Manager, argv: Sequence[str]) -> set[tuple[str, str]]:
    """Return the names and upstream versions that a search of the index finds."""
    outcome = _patiently(job, tool, argv, job.timeouts.index)
    found = list(re.finditer(tool.offer, outcome.stdout, re.M))
    if outcome.timed_out or (not found and outcome.code == 1):
        raise StepError(f"The repositories cannot be read. {_NOTHING_INSTALLED} {failure(argv, outcome)}")
    return {(match["name"], _upstream(match["version"])) for match in found}


def _require_room(job: Job) -> None:
    """Refuse to start on a nearly full disk, since dpkg would leave a mess that only a person can clear."""
    needed = _ROOM_FOR_A_DRIVER if {"driver_install", "bake"} & {*job.run.repairs} else _ROOM
    for path in ("/usr", "/var"):
        if (free := shutil.disk_usage(job.root.locate(path)).free) < needed:
            raise StepError(
                f"The disk of {path} has {free // MIB} MiB free, and {needed // MIB} MiB are needed. "
                f"{_NOTHING_INSTALLED} Free some space, then try again."
            )


def _filled(job: Job, words: Sequence[str]) -> list[str]:
    return [_BLANK.sub(lambda blank: job.run.values[blank[0]], word) for word in words]


def _upstream(version: str) -> str:
    return re.sub(r"^\d+:|-[^-]*$", "", version)


def _index_trouble(job: Job) -> str:
    trouble = job.run.values.get("index")
    return f"\nThe index may be out of date: {trouble}" if trouble else ""


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names)
