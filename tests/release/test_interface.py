"""A later release may add to the interface that `interface.py` observes, but may lose none of it."""

import pytest

from tests.release import interface, stored


def lost(pinned, today, path="it"):
    """Yield a sentence for each key, item or value of `pinned` that `today` lacks."""
    if isinstance(pinned, dict):
        for key, value in pinned.items():
            if key in today:
                yield from lost(value, today[key], f"{path} > {key}")
            else:
                yield f"{path} has lost {key}"
    elif isinstance(pinned, list):
        yield from (f"{path} has lost {item}" for item in pinned if item not in today)
    elif pinned != today:
        yield f"{path} was {pinned!r}, and is now {today!r}"


@pytest.mark.parametrize("subject", interface.SUBJECTS, ids=lambda subject: subject.__name__)
def test_nothing_that_was_released_is_lost(subject, tmp_path):
    pins = sorted(stored.HERE.glob(f"*/interface/{subject.__name__}.yaml"))
    today = subject(tmp_path)
    assert pins
    assert [loss for pin in pins for loss in lost(stored.read_yaml(pin), today, pin.parents[1].name)] == []


def test_only_an_addition_goes_unnoticed():
    pinned = {"--level": {"default": "info", "choices": ["info", "warn"]}, "--json": {}}
    assert list(lost(pinned, {"--level": {"default": "info", "choices": ["warn", "info", "new"]}, "--json": {}})) == []
    assert list(lost(pinned, {"--level": {"default": "warn", "choices": ["warn"]}, "--new": {}})) == [
        "it > --level > default was 'info', and is now 'warn'",
        "it > --level > choices has lost info",
        "it has lost --json",
    ]
