# Does a repair need a person? The format of this file is described in templates/_rules.tpl.
name: nvidia-gpu-remediator
needs: remediator
rules:
  # A further alert changes `checks` and has the plan made again. The first alert goes on meanwhile, so it pages once.
  - alert: NvidiaRemediatorAwaitingApproval
    values: remediator.rules.awaitingApproval
    defaults: {severity: warning}
    expr: |
      max by (namespace, node, repair, checks) (
        ALERTS{alertname="NvidiaRemediatorAwaitingApproval"}
          and on (repair) nvidia_remediator_repair_phase_start_timestamp_seconds{phase=~"Pending|AwaitingApproval"}
      ) or on (repair) max by (namespace, node, repair, checks) (
        nvidia_remediator_repair_phase_start_timestamp_seconds{phase="AwaitingApproval"}
      )
    summary: The repair of {{ $labels.checks }} on {{ $labels.node }} waits for approval
    description: >-
      `kubectl -n {{ $labels.namespace }} describe gpurepair {{ $labels.repair }}` shows the plan, and the command that
      approves it.

  # The wait for jobs has a deadline of its own, so the time counts from its end.
  - alert: NvidiaRemediatorStuck
    values: remediator.rules.stuck
    defaults: {severity: warning, thresholdSeconds: 14400}
    expr: |
      time() - max by (namespace, node, repair, phase) (
        nvidia_remediator_repair_phase_start_timestamp_seconds{phase=~"Pending|Queued|Draining|Repairing|Verifying"}
      ) > ${thresholdSeconds}
      unless on (repair) present_over_time(nvidia_remediator_repair_phase_start_timestamp_seconds{reason="Jobs"}[${thresholdSeconds}s])
    summary: The repair of {{ $labels.node }} has been {{ $labels.phase }} for {{ $value | humanizeDuration }}
    description: "`kubectl -n {{ $labels.namespace }} get gpurepair {{ $labels.repair }} -o wide` says what it waits for."

  # A refusal is shown for a day, but needs a person only while the node still has an alert.
  - alert: NvidiaRemediatorRefused
    values: remediator.rules.refused
    defaults: {severity: warning}
    expr: |
      max by (namespace, node, reason) (
        nvidia_remediator_repair_phase_start_timestamp_seconds{phase="Refused", reason!~"DryRun|FenceOnly"}
      ) and on (node) ALERTS{${ofANode}, alertstate="firing"}
      unless on (node) nvidia_remediator_node_given_up{hand_over="done"}
    summary: The remediator will not repair {{ $labels.node }} ({{ $labels.reason }})
    description: >-
      The fault stays until a person fixes it.
      `kubectl -n {{ $labels.namespace }} describe gpurepair -l nvidia-gpu-exporter.io/node={{ $labels.node }}` says why,
      and what to do.

  # A fault that stays opens one repair after another. The first failure's alert goes on through them, so it pages once,
  # unless a later one leaves the node held. In a dry run, an agent that does not answer has failed no repair.
  - alert: NvidiaRemediatorRepairFailed
    values: remediator.rules.failed
    defaults: {severity: critical}
    expr: |
      max by (namespace, node, repair, reason, held) (
        ALERTS{alertname="NvidiaRemediatorRepairFailed", held="false"}
          and on (node) nvidia_remediator_repair_phase_start_timestamp_seconds{phase!~"Succeeded|NotNeeded|Cancelled|Refused"}
          unless on (node) nvidia_remediator_repair_phase_start_timestamp_seconds{phase="Failed", held="true"}
          unless on (node) nvidia_remediator_node_given_up{hand_over="done"}
      ) or on (node) max by (namespace, node, repair, reason, held) (
        nvidia_remediator_repair_phase_start_timestamp_seconds{phase="Failed", reason!="Quarantined"}
          unless (
            nvidia_remediator_repair_phase_start_timestamp_seconds{held="false"}
              and on (namespace) nvidia_remediator_dry_run == 1
          )
          unless on (node) nvidia_remediator_node_given_up{hand_over="done"}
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
          unless on (node) nvidia_remediator_node_given_up{hand_over="done"}
      )
    summary: "{{ $labels.node }} is quarantined"
    description: >-
      `kubectl -n {{ $labels.namespace }} describe gpurepair {{ $labels.repair }}` has the evidence for the vendor.
      Release the node once it is repaired.

  - alert: NvidiaRemediatorFenceFull
    values: remediator.rules.fenceFull
    defaults: {for: 5m, severity: critical}
    expr: max by (namespace) (nvidia_remediator_unfenced_nodes) > 0
    summary: The fence is at its cap, so {{ $value }} faulty nodes still take new GPU jobs
    description: >-
      So many faults at once usually have one cause. `kubectl -n {{ $labels.namespace }} get gpurepairs -o wide` shows
      them. Let the repairs go on, cordon the nodes yourself, or raise remediator.policy.fence.maxNodes.

  - alert: NvidiaRemediatorHandOverStuck
    values: remediator.rules.handOverStuck
    defaults: {for: 6h, severity: warning}
    expr: max by (namespace, node, hand_over) (nvidia_remediator_node_given_up{hand_over=~"waiting|done"})
    summary: >-
      {{ $labels.node }}
      {{ if eq $labels.hand_over "done" }}was handed over, but has not been replaced{{ else }}still waits to be handed over{{ end }}
    description: >-
      {{ if eq $labels.hand_over "done" }}The tool that should replace it has not acted on the mark.{{ else }}The daily
      cap, a disruption budget or a job holds it back.{{ end }} `kubectl describe node {{ $labels.node }}` shows its
      condition and its marks.

  - alert: NvidiaRemediatorFleetStopped
    values: remediator.rules.fleetStopped
    defaults: {severity: critical}
    expr: max by (namespace) (nvidia_remediator_fleet_stopped) == 1
    summary: Repairs have failed on several nodes in a row, so none begins
    description: >-
      Find the common cause, then resume with
      `kubectl -n {{ $labels.namespace }} annotate configmap gpu-repair-fleet nvidia-gpu-exporter.io/paused-`.
    inhibits: {alerts: [NvidiaRemediatorStuck]}

  - alert: NvidiaRemediatorDown
    values: remediator.rules.down
    defaults: {for: 15m, severity: warning}
    expr: absent(nvidia_remediator_budget_nodes)
    summary: No remediator controller is at work
    description: >-
      It is down, not scraped, or cannot read the cluster. Until it is back no repair begins, no cordon is lifted, and
      its other alerts cannot fire. Read its log.

  - alert: NvidiaRemediatorCannotReadAlerts
    values: remediator.rules.cannotReadAlerts
    defaults: {for: 10m, severity: warning}
    expr: max by (namespace) (nvidia_remediator_alertmanagers{state="read"}) == 0
    summary: The remediator can read no Alertmanager
    description: >-
      It learns of no fault unless the webhook is called.
      `kubectl -n {{ $labels.namespace }} logs -l nvidia-gpu-exporter.io/controller --tail=-1` says why. If it finds no
      Alertmanager, or is not let in, set remediator.alertmanager.urls and existingSecret.

  - alert: NvidiaRemediatorRejectsNotifications
    values: remediator.rules.rejectsNotifications
    defaults: {severity: warning}
    expr: sum by (namespace, code) (increase(nvidia_remediator_webhook_responses_total{code=~"400|401|413"}[1h])) > 0
    summary: The remediator's webhook answers {{ $labels.code }}
    description: Alertmanager does not retry these. With 401, its token is not the one in the remediator's Secret.
