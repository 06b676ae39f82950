# Does a host's own guard need a person? The format of this file is described in templates/_rules.tpl.
name: nvidia-gpu-guard
rules:
  - alert: NvidiaRemediatorGuardRepairFailed
    values: host.rules.guardRepairFailed
    defaults: {severity: warning}
    expr: nvidia_guard_last_repair_failed == 1
    summary: The guard's repair of ${node} has failed
    description: On the node, `journalctl --unit=nvidia-gpu-guard` shows the step that failed.

  # A fault without a repair has its own alert, which says the same.
  - alert: NvidiaRemediatorGuardRefused
    values: host.rules.guardRefused
    defaults: {for: 10m, severity: warning}
    expr: nvidia_guard_decision_start_timestamp_seconds{decision="refuse", reason!~"NoRepair|DryRun|FenceOnly"}
    summary: The guard will not repair ${node} ({{ $labels.reason }})
    description: On the node, `journalctl --unit=nvidia-gpu-guard` says why, and what to do.

  - alert: NvidiaRemediatorGuardStuck
    values: host.rules.guardStuck
    defaults: {for: 2h, severity: warning}
    expr: nvidia_guard_decision_start_timestamp_seconds{decision=~"repair|wait", reason!~"Jobs|Window|Cordoned"}
    summary: The guard's repair of ${node} is stuck{{ with $labels.reason }} ({{ . }}){{ end }}
    description: On the node, `journalctl --unit=nvidia-gpu-guard` says what it waits for.

  # A repair may wait for a window and for jobs in turn, so the time counts from the first wait.
  - alert: NvidiaRemediatorGuardWaiting
    values: host.rules.guardWaiting
    defaults: {severity: warning}
    expr: |
      time() - max without (decision, reason) (
        nvidia_guard_decision_start_timestamp_seconds{decision="wait", reason=~"Jobs|Window|Cordoned"}
      ) > 86400
    summary: The guard has waited {{ $value | humanizeDuration }} to repair ${node}
    description: On the node, `journalctl --unit=nvidia-gpu-guard` says what it waits for.
