"""Corrects the settings in the toolkit's config.toml whose right value is certain, and keeps all the others."""

from collections.abc import Iterator

from exporter.checks import toolkit_config
from exporter.checks.rows.toolkit import TOOLKIT_CONFIG_BROKEN
from exporter.checks.toolkit_config import Setting
from exporter.host.facts import known, maybe
from exporter.host.paths import TOOLKIT_CONFIG
from remediator.errors import RefusedError
from remediator.plan.actions import Write
from remediator.plan.case import Case
from remediator.plan.model import Step


def steps(case: Case) -> Iterator[Step]:
    """Yield the edit. Nothing has to restart, since the toolkit reads the file at each container's start."""
    if not case.wants(TOOLKIT_CONFIG_BROKEN):
        return
    from remediator.plan.runtimes import toml_edit  # tomlkit is slow to import

    settings = []
    for fault in toolkit_config.faults(case.facts):
        if not isinstance(fault.remedy, Setting):
            raise RefusedError(f"{TOOLKIT_CONFIG} is left for a person: {fault.summary}. {fault.fix}")
        settings.append(fault.remedy)
    wanted = " and ".join(map(str, settings))
    text = known(case.survey.files.get(TOOLKIT_CONFIG, ""))
    try:
        for setting in settings:
            value = list(setting.value) if isinstance(setting.value, tuple) else setting.value
            text = toml_edit.set_keys(text, {(setting.table,): {setting.key: value}})
    except ValueError:
        raise RefusedError(f"The layout of {TOOLKIT_CONFIG} allows no safe edit. Set {wanted} by hand.") from None
    case.notes.append("Containers that already run keep the old settings until they are started again.")
    yield Step(f"Set {wanted} in {TOOLKIT_CONFIG}", Write(TOOLKIT_CONFIG, text))


def refuse_if_generation_would_fail(case: Case) -> None:
    """Raise RefusedError if nvidia-ctk cannot generate a CDI spec with the config, and this plan leaves it so."""
    toolkit = maybe(case.facts.toolkit)
    if case.wants(TOOLKIT_CONFIG_BROKEN) or not toolkit or not maybe(toolkit.config):
        return
    for fault in toolkit_config.faults(case.facts):
        if fault.stops_generation:
            raise RefusedError(f"No CDI spec can be generated with {TOOLKIT_CONFIG}: {fault.summary}. {fault.fix}")
