"""The steps that run a package manager or DKMS. Their exit codes lie, so each reads the result for itself."""

import re
import shutil
from collections.abc import Sequence

from exporter.checks import commands, safety
from exporter.host import modules, packages, versions
from exporter.host.root import MIB
from exporter.process import Outcome
from remediator.errors import StepError
from remediator.execute import edits
from remediator.execute.job import Job, SkippedError, failure
from remediator.plan.actions import BRANCH, TOOLKIT, VERSION, Build, Choose, Fetch, Install, Manage
from remediator.plan.nvidia import modules as planned
from remediator.plan.packages.managers import MANAGERS, Manager

_COMPLAINT = re.compile(r"^(?:E: |W: (?:Failed|GPG)|Error: |Repository .* is invalid).*", re.M)
_FAILED_SCRIPT = re.compile(r"^.*(?:Error in \S+ scriptlet|scriptlet failed).*", re.M)
_FULL = "No space left on device"
_ROOM, _ROOM_FOR_A_DRIVER = 200 * MIB, 1024 * MIB
_NOTHING_INSTALLED = "No package was changed by this step."


def manage(job: Job, action: Manage) -> str:
    tool = MANAGERS[action.manager]
    outcome = _patiently(job, tool, action.argv, job.timeouts.index)
    failed = outcome.code not in tool.fine
    if action.optional and not outcome.timed_out:
        complaints = _COMPLAINT.findall(outcome.stdout) or ([f"exit status {outcome.code}"] if failed else [])
        job.remember({"index": complaints[0] if complaints else ""})
        return f"not every repository answered: {complaints[0]}" if complaints else ""
    if failed and action.reverts:
        edits.revert(job, action.reverts)
        raise StepError(
            f"The repository does not answer, so {action.reverts} is undone. {failure(action.argv, outcome)}"
        )
    if failed:
        raise StepError(failure(action.argv, outcome))
    return ""


def choose(job: Job, action: Choose) -> str:
    offers = _offers(job, MANAGERS[action.manager], action.argv)
    pattern = re.escape(action.package).replace(BRANCH, "(?P<branch>[0-9]+)")
    newest: dict[str, str] = {}
    for name, version in sorted(offers, key=lambda offer: versions.sort_key(offer[1])):
        match, branch = re.fullmatch(pattern, name), (*versions.numbers(version), 0)[0]
        # Ubuntu keeps the name of a retired branch as a package that pulls in a newer one.
        if not match or match.groupdict().get("branch", str(branch)) != str(branch):
            continue
        in_range = (action.min_branch or 0) <= branch <= (action.max_branch or branch)
        if in_range and versions.satisfies(version, action.version):
            newest[name] = version
    for version in sorted(newest.values(), key=versions.sort_key, reverse=True):
        branch_name = version.partition(".")[0]
        if not action.companion or (action.companion.replace(BRANCH, branch_name), version) in offers:
            job.remember({action.blank: version, **({BRANCH: branch_name} if action.blank == VERSION else {})})
            return version
    if newest:
        found = max(newest.values(), key=versions.sort_key)
        problem = f"Driver {found} is on offer, but no {action.companion} of that version, which this board needs."
    else:
        seen = sorted({version for name, version in offers if re.fullmatch(pattern, name)}, key=versions.sort_key)
        problem = f"No fitting {action.package} is on offer{f' (there is {_listed(seen[-8:])})' if seen else ''}."
    raise StepError(f"{problem} {_NOTHING_INSTALLED}{_index_trouble(job)}")


def fetch(job: Job, action: Fetch) -> str:
    tool, argv = MANAGERS[action.manager], _filled(job, action.argv)
    _require_room(job)
    # `apt-get install --reinstall` succeeds without a word of failure when the version is no longer on offer.
    if wanted := [_filled(job, package) for package in action.packages if package[1]]:
        offers = _offers(job, tool, (*tool.offers, *(name for name, _ in wanted)))
        if gone := [f"{name} {version}" for name, version in wanted if (name, version) not in offers]:
            raise StepError(f"No repository offers {_listed(gone)}. {_NOTHING_INSTALLED}{_index_trouble(job)}")
    if tool.simulate:
        trial = job.machine.ask([word for word in (*argv, *tool.simulate) if word != tool.download_only], 120)
        _refuse_removals(tool, action, trial.stdout)
    outcome = _patiently(job, tool, argv, job.timeouts.packages)
    if outcome.code not in tool.fine or "it cannot be downloaded" in outcome.stdout:
        raise StepError(f"The packages cannot be had. {_NOTHING_INSTALLED} {failure(argv, outcome)}")
    _refuse_removals(tool, action, outcome.stdout)
    return ""


def install(job: Job, action: Install) -> str:
    tool, argv = MANAGERS[action.manager], _filled(job, action.argv)
    outcome = _patiently(job, tool, argv, job.timeouts.packages, finished_only=True)
    if outcome.code not in tool.fine:
        unfinished = [package.name for package in packages.read(job.root).broken]
        advice = f"{_listed(unfinished)} is left unfinished: run `dpkg --configure -a`. " if unfinished else ""
        raise StepError(f"{'The disk is full. ' * (_FULL in outcome.stdout)}{advice}{failure(argv, outcome)}")
    if script := _FAILED_SCRIPT.search(outcome.stdout):
        raise StepError(f"A package's own script failed, although {argv[0]} reported success: {script[0].strip()}")
    for name, version in (_filled(job, package) for package in action.packages):
        rows = [line.split() for line in job.machine.ask([*tool.installed, name]).stdout.splitlines()]
        found = [_upstream(row[1]) for row in rows if len(row) == 3 and row[2] == "installed"]
        if not found or (version and version not in found):
            state = f"is {found[0]}, not {version}" if found else "is not installed"
            raise StepError(f"{argv[0]} reported success, but {name} {state}.")
    return ""


def build(job: Job, action: Build) -> str:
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


def _patiently(job: Job, tool: Manager, argv: Sequence[str], seconds: float, *, finished_only: bool = False) -> Outcome:
    """Run it once no other process holds the package manager's lock."""
    outcomes = []

    def locked() -> str:
        if finished_only and not packages.is_busy(job.root) and (broken := packages.read(job.root).broken):
            names = _listed([package.name for package in broken])
            raise StepError(f"dpkg has left {names} unfinished. Run `dpkg --configure -a`. {_NOTHING_INSTALLED}")
        outcomes.append(job.attempt(argv, seconds))
        complaint = outcomes[-1].code and re.search(tool.locked, outcomes[-1].stdout, re.M)
        return complaint[0].strip() if complaint else ""

    if problem := job.wait(locked, job.timeouts.lock):
        raise StepError(
            f"Another process still holds {tool.name}'s lock after {job.timeouts.lock:.0f} s. "
            f"{_NOTHING_INSTALLED} Try again when it has finished.\n{problem}"
        )
    return outcomes[-1]


def _offers(job: Job, tool: Manager, argv: Sequence[str]) -> set[tuple[str, str]]:
    outcome = _patiently(job, tool, argv, job.timeouts.index)
    found = list(re.finditer(tool.offer, outcome.stdout, re.M))
    if outcome.timed_out or (not found and outcome.code == 1):
        raise StepError(f"The repositories cannot be read. {_NOTHING_INSTALLED} {failure(argv, outcome)}")
    return {(match["name"], _upstream(match["version"])) for match in found}


def _refuse_removals(tool: Manager, action: Fetch, output: str) -> None:
    if others := [name for name in tool.removals(output) if not re.fullmatch(action.may_remove, name)]:
        raise StepError(f"Installing this would remove {_listed(others)}. {_NOTHING_INSTALLED}")


def _require_room(job: Job) -> None:
    """dpkg that runs out of space leaves a mess that only a person can clear."""
    needed = _ROOM_FOR_A_DRIVER if {"driver_install", "bake"} & {*job.run.repairs} else _ROOM
    for path in ("/usr", "/var"):
        if (free := shutil.disk_usage(job.root.locate(path)).free) < needed:
            raise StepError(
                f"The disk of {path} has {free // MIB} MiB free, and {needed // MIB} MiB are needed. "
                f"{_NOTHING_INSTALLED} Free some space, then try again."
            )


def _filled(job: Job, words: Sequence[str]) -> list[str]:
    blanks = re.compile("|".join((BRANCH, VERSION, TOOLKIT)))
    return [blanks.sub(lambda blank: job.run.values[blank[0]], word) for word in words]


def _upstream(version: str) -> str:
    return re.sub(r"^\d+:|-[^-]*$", "", version)


def _index_trouble(job: Job) -> str:
    trouble = job.run.values.get("index")
    return f"\nThe index may be out of date: {trouble}" if trouble else ""


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names)
