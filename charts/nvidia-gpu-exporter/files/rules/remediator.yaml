# Does a repair need a person? The format of this file is described in templates/_rules.tpl.
name: nvidia-gpu-remediator
needs: remediator
rules:
  - alert: NvidiaRemediatorAwaitingApproval
    values: remediator.rules.awaitingApproval
    defaults: {severity: warning}
    expr: |
      max by (namespace, node, repair, checks) (
        nvidia_remediator_repair_phase_start_timestamp_seconds{phase="AwaitingApproval"}
      )
    summary: The repair of {{ $labels.checks }} on {{ $labels.node }} waits for approval
    description: >-
      `kubectl -n {{ $labels.namespace }} describe gpurepair {{ $labels.repair }}` shows the plan, and the command that
      approves it.

  - alert: NvidiaRemediatorStuck
    values: remediator.rules.stuck
    defaults: {severity: warning, thresholdSeconds: 14400}
    expr: |
      time() - max by (namespace, node, repair, phase) (
        nvidia_remediator_repair_phase_start_timestamp_seconds{phase=~"Pending|Queued|Draining|Repairing|Verifying"}
      ) > ${thresholdSeconds}
    summary: The repair of {{ $labels.node }} has been {{ $labels.phase }} for {{ $value | humanizeDuration }}
    description: "`kubectl -n {{ $labels.namespace }} get gpurepair {{ $labels.repair }} -o wide` says what it waits for."

  - alert: NvidiaRemediatorRepairFailed
    values: remediator.rules.failed
    defaults: {severity: critical}
    expr: |
      max by (namespace, node, repair, reason, held) (
        nvidia_remediator_repair_phase_start_timestamp_seconds{phase="Failed", reason!="Quarantined"}
      )
    summary: The repair of {{ $labels.node }} has failed ({{ $labels.reason }})
    description: >-
      Read `kubectl -n {{ $labels.namespace }} describe gpurepair {{ $labels.repair }}`.{{ if eq $labels.held "true" }}
      The node is held until you release it.{{ end }}

  - alert: NvidiaRemediatorQuarantined
    values: remediator.rules.quarantined
    defaults: {severity: critical}
    expr: |
      max by (namespace, node, repair) (
        nvidia_remediator_repair_phase_start_timestamp_seconds{reason="Quarantined", held="true"}
      )
    summary: "{{ $labels.node }} is quarantined"
    description: >-
      `kubectl -n {{ $labels.namespace }} describe gpurepair {{ $labels.repair }}` has the evidence for the vendor.
      Release the node once it is repaired.

  - alert: NvidiaRemediatorFleetStopped
    values: remediator.rules.fleetStopped
    defaults: {severity: critical}
    expr: max by (namespace) (nvidia_remediator_fleet_stopped) == 1
    summary: Repairs have failed on several nodes in a row, so none begins
    description: >-
      Find the common cause, then resume with
      `kubectl -n {{ $labels.namespace }} annotate configmap gpu-repair-fleet nvidia-gpu-exporter.io/paused-`.

  - alert: NvidiaRemediatorDown
    values: remediator.rules.down
    defaults: {for: 15m, severity: warning}
    expr: absent(nvidia_remediator_budget_nodes)
    summary: No remediator controller is at work
    description: >-
      It is down, not scraped, or cannot read the cluster. Until it is back no repair begins, no cordon is lifted, and
      its other alerts cannot fire. Read its log.

  - alert: NvidiaRemediatorRejectsNotifications
    values: remediator.rules.rejectsNotifications
    defaults: {severity: warning}
    expr: sum by (namespace, code) (increase(nvidia_remediator_webhook_responses_total{code=~"400|401|413"}[1h])) > 0
    summary: The remediator's webhook answers {{ $labels.code }}
    description: Alertmanager does not retry these. With 401, its token is not the one in the remediator's Secret.
