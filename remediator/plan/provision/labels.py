"""Vendor and model as node labels, in a file that Node Feature Discovery reads."""

from exporter.host import vendors
from exporter.host.facts import Pci, known
from remediator.plan.actions import Write
from remediator.plan.case import Case
from remediator.plan.model import Step
from remediator.plan.runtimes import table as runtimes

PREFIX = "nvidia-gpu-exporter.io"
DIRECTORY = "/etc/kubernetes/node-feature-discovery/features.d"
PATH = f"{DIRECTORY}/nvidia-gpu-exporter"


def vendor_label(name: str) -> str:
    """A label holds one value and a node may have two vendors, so each also has a label of its own."""
    return f"{PREFIX}/vendor.{name}"


def of(pci: Pci) -> dict[str, str]:
    names, models = [vendor.name for vendor, _ in vendors.grouped(pci.compute)], {*map(vendors.model, pci.compute)}
    return {
        f"{PREFIX}/vendor": names[0] if len(names) == 1 else "mixed",
        f"{PREFIX}/model": models.pop() if len(models) == 1 else "mixed",
        **{vendor_label(name): "true" for name in names},
    }


def steps(case: Case, pci: Pci) -> list[Step]:
    if runtimes.is_without_kubernetes(case.facts, case.options) and not case.survey.has_nfd:
        return []
    labels = of(pci)
    text = "".join(f"{key}={value}\n" for key, value in labels.items())
    if case.survey.files.get(PATH) == text or known(case.facts.system).immutable:
        return []
    what = ", ".join(list(labels.values())[:2])
    return [Step(f"Label the node through Node Feature Discovery: {what}", Write(PATH, text), "labels")]
