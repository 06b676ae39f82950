"""Scenarios for the rules in guard.yaml."""

from tests.monitoring.scenarios import BARE, Scenario, held, series

SINCE = "nvidia_guard_decision_start_timestamp_seconds"
WARNING = {"severity": "warning"}


def decided(decision, reason, values="1x1500"):
    return series(SINCE, BARE, values, decision=decision, reason=reason)


def _lasts(alert, decision, reason, minutes):
    labels = BARE | WARNING | {"decision": decision} | ({"reason": reason} if reason else {})
    yield Scenario(alert, [decided(decision, reason)], minutes, [labels])
    yield Scenario(alert, [decided(decision, reason)], minutes - 1)


def scenarios():
    refused, stuck, waiting = (f"NvidiaRemediatorGuard{name}" for name in ("Refused", "Stuck", "Waiting"))
    yield from held("NvidiaRemediatorGuardRepairFailed", "nvidia_guard_last_repair_failed", BARE, 0, 1)
    yield from _lasts(refused, "refuse", "NeedsApproval", 10)
    yield from (Scenario(refused, [decided("refuse", why)], 60) for why in ("NoRepair", "DryRun", "FenceOnly"))
    yield Scenario(refused, [decided("wait", "Jobs")], 60)
    yield from _lasts(stuck, "wait", "SchedulerAway", 120)
    yield from _lasts(stuck, "repair", "", 120)
    yield from (Scenario(stuck, [decided("wait", why)], 300) for why in ("Jobs", "Window", "Cordoned"))
    in_turn = [decided("wait", "Window", "1x700 stale"), decided("wait", "Jobs", "_x701 1x800")]
    yield Scenario(waiting, in_turn, 1441, [BARE | WARNING])
    yield Scenario(waiting, in_turn, 1439)
    yield Scenario(waiting, [decided("refuse", "NoRepair")], 1441)
