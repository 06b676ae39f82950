"""K3s and RKE2, which render containerd's config at every start, and wire the NVIDIA runtime if they find it then."""

import posixpath
import re
from collections.abc import Iterator

from exporter.checks.containerd import harmful_template
from exporter.host.facts import Containerd, known, maybe
from remediator.errors import RefusedError
from remediator.plan.actions import Remove, Write, digest
from remediator.plan.case import Case, RuntimeState
from remediator.plan.model import Step
from remediator.plan.runtimes import handler, toml_edit

_PATH = ("/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin")
_PATH_LINE = re.compile(r"""\s*PATH=["']?(.*?)["']?\s*""")
_RELEASE = re.compile(r"v?(\d+)\.(\d+)\.(\d+)(?:-[\w.-]+)?(?:\+(?:rke2r|k3s)(\d+))?")
# Repeating a table that the base has stops containerd, so ours stands only where the runtime was not detected.
_TEMPLATE = """\
{{ template "base" . }}

{{ if not (index .ExtraRuntimes "nvidia").BinaryName }}
%s{{ end }}
"""


def is_bare(containerd: Containerd) -> bool:
    templates = known(containerd.templates)
    return bool(templates and templates[0].kind == "bare") or maybe(containerd.rendered_bare) is True


def lacks_only_the_program(case: Case, containerd: Containerd) -> bool:
    """The toolkit's install then mends it, since containerd looks for the program at each container's start."""
    config = maybe(containerd.config)
    found = config.handler if config else None
    if not config or not found or case.wants("containerd_template_bare", "containerd_restart_pending"):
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
    """Often none: the restart alone finds a runtime that was installed after the last start."""
    # The GPU Operator's runtime is found without the PATH.
    ours = known(case.facts.toolkit).runtime or case.wants("toolkit_missing")
    path_steps = (
        list(_runtime_path(case, containerd.service.unit)) if containerd.distribution == "rke2" and ours else []
    )
    yield from path_steps
    if is_bare(containerd):
        return
    config, directory = known(containerd.config), posixpath.dirname(containerd.config_path)
    binary = known(case.facts.toolkit).runtime or handler.RUNTIME
    tables = handler.tables({}, config.version, binary, systemd_cgroup=config.systemd_cgroup)
    rendered = known(case.survey.files.get(containerd.config_path)) or ""
    # Before config version 3, an import would replace the whole CRI section.
    if config.version >= 3 and re.search(r"^\s*imports\s*=[^\]]*config-v3\.toml\.d/\*\.toml", rendered, re.M):
        path = f"{directory}/config-v3.toml.d/99-nvidia.toml"
        old = known(case.survey.files.get(path))
        if (text := handler.edited(path, old or f"version = {config.version}\n", tables)) != old:
            yield Step(f"Add the nvidia handler in the drop-in {path}", Write(path, text, digest(old)))
        return
    templates = known(containerd.templates)
    detection_failed = case.survey.runtime_was_there and not path_steps and not maybe(containerd.changed)
    own = known(case.survey.files.get(templates[0].path)) or "" if templates else ""
    if templates and (detection_failed or not re.search(r'template "base"|ExtraRuntimes|nvidia', own)):
        raise RefusedError(
            f"containerd has no usable nvidia handler, and its config comes from someone's own template, "
            f"{templates[0].path}. Add the handler there by hand."
        )
    if detection_failed and config.handler:
        raise RefusedError(f"{containerd.distribution} writes an nvidia handler that does not work. Upgrade it.")
    if detection_failed:
        path = f"{directory}/{'config-v3' if config.version >= 3 else 'config'}.toml.tmpl"
        write = Write(path, _TEMPLATE % toml_edit.set_keys("", tables), digest(None))
        yield Step(f"Add the nvidia handler in a template that extends the base, {path}", write)


def before_first_start(case: Case) -> Iterator[Step]:
    """For `install` on a node that is yet to join a cluster."""
    runtimes = (*(maybe(case.facts.runtimes) or ()), case.options.runtime)
    if case.installing and case.options.runtime != "none" and "rke2" in runtimes:
        for unit in ("rke2-server", "rke2-agent"):
            yield from _runtime_path(case, unit)


def refuse_start(case: Case) -> None:
    """Before a restart or a reboot: what the service would come up with."""
    containerd = maybe(case.facts.containerd)
    if containerd is None or containerd.distribution == "containerd":
        return
    if verdict := harmful_template(containerd):
        raise RefusedError(f"{verdict.summary}. The template is someone's own. {verdict.fix}")
    state = case.survey.runtime
    if reason := skew(containerd.service.unit, state, case.options.kubernetes_version):
        raise RefusedError(reason)
    note = f"The release that {containerd.service.unit} runs could not be compared with the one that it would start."
    if state.state == "active" and not (state.running and state.installed) and note not in case.notes:
        case.notes.append(note)


def skew(unit: str, state: RuntimeState, pinned: str) -> str:
    """Why the service must not be started again on the binary that is installed; "" if it may."""
    running, installed = _numbers(state.running), _numbers(state.installed)
    if not running or not installed:
        return ""
    start = f"{unit} runs {state.running}, but a restart or a reboot would start {state.installed}"
    if installed < running:
        return f"{start}: a downgrade, which Kubernetes does not allow. Install {state.running} again."
    if installed[:2] > (running[0], running[1] + 1):
        return f"{start}, which skips a minor version. Install a v{running[0]}.{running[1] + 1} release first."
    if installed[:2] != running[:2] and _numbers(pinned) != installed:
        return f"{start}, a new minor version. If that upgrade is meant, pass --kubernetes-version={state.installed}."
    return ""


def _numbers(release: str) -> tuple[int, ...]:
    match = _RELEASE.fullmatch(release)
    return tuple(int(number or 0) for number in match.groups()) if match else ()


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
