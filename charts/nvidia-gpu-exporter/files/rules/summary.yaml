# One alert for a node, however many a fault raises. templates/_summary.tpl makes the ${words} that only this file uses.
name: nvidia-gpu-nodes
rules:
  # Its labels name only the node, so that it stays one alert while those behind it come and go. It fires:
  # 1. for a critical alert, and for 10 minutes more, which bridges a reboot and outlasts the alerts of an Xid;
  # 2. for a critical alert that is still pending, if a warning would otherwise be sent ahead of it;
  # 3. on, for as long as a repair holds the node.
  - alert: NvidiaGpuNodeUnhealthy
    values: host.rules.nodeUnhealthy
    defaults: {severity: critical}
    expr: |
      group by (${keep}) (
        present_over_time(ALERTS{${ofANode}, node!="", severity="critical", alertstate="firing"}[10m])${unlessExplained}
      ) or group by (${keep}) (
        ALERTS{${ofANode}, node!="", severity="critical", alertstate="pending"}
          and ALERTS{${ofANode}, alertstate="pending"} offset 3m
          and on (node) ALERTS{alertname=~"${degrading}", alertstate="firing"}${unlessExplained}
      ) or group by (${keep}) (
        ALERTS{alertname="NvidiaGpuNodeUnhealthy", alertstate="firing"}
          and on (node) present_over_time(nvidia_remediator_repair_phase_start_timestamp_seconds{held="true"}[5m])
      )
    summary: GPU node ${node} is unhealthy
    description: |-
      ${unhealthyAction}
      ${details}${remediator}
      For the evidence, run ${doctor}.

  - alert: NvidiaGpuNodeDegraded
    values: host.rules.nodeDegraded
    defaults: {severity: warning}
    expr: |
      (
        group by (${keep}) (ALERTS{alertname=~"${degrading}", node!="", severity="warning", alertstate="firing"})
        or group by (${keep}) (
          ALERTS{alertname="NvidiaGpuNodeDegraded", alertstate="firing"}
            and on (node) present_over_time(nvidia_remediator_repair_phase_start_timestamp_seconds{held="true"}[5m])
        )
      ) unless on (${keep}) ALERTS{alertname="NvidiaGpuNodeUnhealthy", alertstate="firing"}
    summary: GPU node ${node} is degraded
    description: |-
      ${degradedAction}
      ${details}${remediator}
      For the evidence, run ${doctor}.
