"""K3s and RKE2, which render containerd's config at every start, and wire the NVIDIA runtime if they find it then."""

import posixpath
import re
from collections.abc import Iterator
from typing import Any

from exporter.checks import catalogue as checks
from exporter.checks import safety
from exporter.checks.containerd import harmful_template
from exporter.host.facts import Containerd, known, maybe
from remediator.errors import RefusedError
from remediator.plan.actions import Remove, Restart, Write, digest
from remediator.plan.case import Case
from remediator.plan.model import Step
from remediator.plan.runtimes import containerd_rules, handler, restart, toml_edit

_PATH = ("/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin")
_PATH_LINE = re.compile(r"""\s*PATH=["']?(.*?)["']?\s*""")
_DROP_IN_IMPORT = re.compile(r"^\s*imports\s*=[^\]]*config-v3\.toml\.d/\*\.toml", re.M)
_MAY_RENDER_THE_HANDLER = re.compile(r'template "base"|ExtraRuntimes|nvidia')
# Repeating a table that the base has stops containerd, so ours stands only where the runtime was not detected.
_TEMPLATE = """\
{{ template "base" . }}

{{ if not (index .ExtraRuntimes "nvidia").BinaryName }}
%s{{ end }}
"""


def configure(case: Case) -> Iterator[Step]:
    containerd = known(case.facts.containerd)
    assert containerd is not None
    needs_handler = handler.is_wanted(case, containerd)
    if not needs_handler and not case.wants(*checks.CONTAINERD_FAULTS):
        return
    containerd_rules.refuse_what_is_not_ours(case)
    if lacks_only_the_program(case, containerd):
        return
    refuse_start(case)
    containerd_rules.refuse_restart(case, containerd)
    yield from remove_bare_template(case, containerd)
    changes = list(edits(case, containerd)) if needs_handler or is_bare(containerd) else []
    unit = containerd.service.unit
    action = Restart(restart.command(unit), unit, "k3s" if containerd.distribution == "k3s" else "rke2")
    yield from restart.with_edits(case, changes, action, "it")


def is_bare(containerd: Containerd) -> bool:
    templates = known(containerd.templates)
    return bool(templates and templates[0].kind == "bare") or maybe(containerd.rendered_bare) is True


def lacks_only_the_program(case: Case, containerd: Containerd) -> bool:
    """Return whether installing the toolkit is enough: containerd looks for the program at each container's start."""
    config = maybe(containerd.config)
    found = config.handler if config else None
    other_faults = (checks.CONTAINERD_TEMPLATE_BARE, checks.CONTAINERD_RESTART_PENDING, checks.CONTAINERD_DOWN)
    if not config or not found or case.wants(*other_faults):
        return False
    sound = bool(found.runtime_type) and config.systemd_cgroup in (None, found.systemd_cgroup) and not config.refused
    comes_back = found.binary == handler.RUNTIME and not known(case.facts.toolkit).runtime
    return sound and comes_back and not harmful_template(containerd)


def remove_bare_template(case: Case, containerd: Containerd) -> Iterator[Step]:
    """Not rolled back, since there is no worse config to go back to."""
    templates = known(containerd.templates)
    for template in templates if is_bare(containerd) else ():
        if template.kind == "bare":
            was = digest(known(case.survey.files.get(template.path)))
            yield Step(f"Remove the two-line template {template.path}", Remove(template.path, was))


def edits(case: Case, containerd: Containerd) -> Iterator[Step]:
    """Yield the edits that give the next start its handler. Often the restart alone finds a new toolkit."""
    path_steps: list[Step] = []
    # The GPU Operator's runtime is found without the PATH.
    our_toolkit = known(case.facts.toolkit).runtime or case.wants(checks.TOOLKIT_MISSING)
    if containerd.distribution == "rke2" and our_toolkit:
        path_steps = list(_runtime_path(case, containerd.service.unit))
    yield from path_steps
    if is_bare(containerd):
        return
    if _imports_drop_ins(case, containerd):
        yield from _drop_in(case, containerd)
    elif (name := handler.name(case, containerd)) not in ("nvidia", *_handler_names(containerd)):
        raise RefusedError(
            f"{containerd.distribution} calls its handler nvidia, but pods ask for {name}. Give the RuntimeClass the "
            f"handler nvidia, or add {name} in a template that extends the base."
        )
    else:
        found = known(containerd.config).handler
        program_went = bool(found and found.binary and not found.binary_exists)  # the next start finds another
        nothing_new = not path_steps and not maybe(containerd.changed) and not program_went
        detection_failed = case.survey.runtime_was_there and nothing_new
        yield from _template(case, containerd, detection_failed=detection_failed)


def before_first_start(case: Case) -> Iterator[Step]:
    """For `install` on a node that is yet to join a cluster."""
    runtimes = (*(maybe(case.facts.runtimes) or ()), case.options.runtime)
    if case.installing and case.options.runtime != "none" and "rke2" in runtimes:
        for unit in ("rke2-server", "rke2-agent"):
            yield from _runtime_path(case, unit)


def refuse_start(case: Case) -> None:
    """Refuse a restart after which K3s or RKE2 would not run pods."""
    for objection in safety.against_runtime_restart(case.facts, case.survey.runtime, case.options.kubernetes_version):
        raise RefusedError(f"{objection.reason.removesuffix('.')}. {objection.advice}".strip())
    note_unknown_release(case)


def note_unknown_release(case: Case) -> None:
    """Tell the reader if a restart or a reboot could move K3s or RKE2 to another release unnoticed."""
    containerd, state = maybe(case.facts.containerd), case.survey.runtime
    if containerd is None or not containerd.is_rancher:
        return
    note = f"The release that {containerd.service.unit} runs could not be compared with the one that it would start."
    if state.state == "active" and not (state.running and state.installed) and note not in case.notes:
        case.notes.append(note)


def _handler_names(containerd: Containerd) -> list[str]:
    return [found.name for found in known(containerd.config).handlers]


def _imports_drop_ins(case: Case, containerd: Containerd) -> bool:
    """Before config version 3, an import would replace the whole CRI section, so a drop-in is of no use there."""
    rendered = known(case.survey.files.get(containerd.config_path)) or ""
    return known(containerd.config).version >= 3 and bool(_DROP_IN_IMPORT.search(rendered))


def _handler_tables(case: Case, containerd: Containerd) -> dict[toml_edit.Table, dict[str, Any]]:
    config, binary = known(containerd.config), known(case.facts.toolkit).runtime or handler.RUNTIME
    return handler.tables(
        {}, config.version, binary, systemd_cgroup=config.systemd_cgroup, name=handler.name(case, containerd)
    )


def _drop_in(case: Case, containerd: Containerd) -> Iterator[Step]:
    path = f"{posixpath.dirname(containerd.config_path)}/config-v3.toml.d/99-nvidia.toml"
    old = known(case.survey.files.get(path))
    text = old or f"version = {known(containerd.config).version}\n"
    text = handler.edited(path, text, _handler_tables(case, containerd))
    if text != old:
        yield Step(f"Add the nvidia handler in the drop-in {path}", Write(path, text, digest(old)))


def _template(case: Case, containerd: Containerd, *, detection_failed: bool) -> Iterator[Step]:
    """`detection_failed` means that the service started with the toolkit in place, and still did not find it."""
    config = known(containerd.config)
    if templates := known(containerd.templates):
        text = known(case.survey.files.get(templates[0].path)) or ""
        if detection_failed or not _MAY_RENDER_THE_HANDLER.search(text):
            raise RefusedError(
                f"containerd has no usable nvidia handler, and its config comes from someone's own template, "
                f"{templates[0].path}. Add the handler there by hand."
            )
    if not detection_failed:
        return
    if config.handler:
        raise RefusedError(f"{containerd.distribution} writes an nvidia handler that does not work. Upgrade it.")
    name = "config-v3.toml.tmpl" if config.version >= 3 else "config.toml.tmpl"
    path = f"{posixpath.dirname(containerd.config_path)}/{name}"
    write = Write(path, _TEMPLATE % toml_edit.set_keys("", _handler_tables(case, containerd)), digest(None))
    yield Step(f"Add the nvidia handler in a template that extends the base, {path}", write)


def _runtime_path(case: Case, unit: str) -> Iterator[Step]:
    """RKE2's units set no PATH of their own, and look for the runtime on it."""
    path = f"/etc/default/{unit.removesuffix('.service')}"
    old = known(case.survey.files.get(path))
    lines = (old or "").splitlines()
    paths = [match[1].split(":") for match in map(_PATH_LINE.fullmatch, lines) if match]
    own = paths[-1] if paths else []
    if posixpath.dirname(known(case.facts.toolkit).runtime or handler.RUNTIME) in own:
        return
    directories = dict.fromkeys([*(entry for entry in own if entry.startswith("/")), *_PATH])
    text = "\n".join([*(line for line in lines if not _PATH_LINE.fullmatch(line)), f"PATH={':'.join(directories)}\n"])
    yield Step(f"Put the NVIDIA runtime on RKE2's PATH, in {path}", Write(path, text, digest(old)))
