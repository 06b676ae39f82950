# Faults of the machines around the GPUs that no one host check sees. The format is described in templates/_rules.tpl.
name: nvidia-gpu-hardware
rules:
  # It starts when enough nodes lose a port within ten minutes, so that unrelated faults never add up to it. It then
  # holds for as long as enough of them stay down, for at most a day. The count and the times are uncalibrated.
  - alert: NvidiaFleetRdmaPortsDown
    values: host.rules.fleetRdmaPortsDown
    defaults: {for: 2m, severity: critical, minNodes: 4}
    expr: |
      count by (${keepOnly}) (
        nvidia_host_check_failed{check="rdma_port_down"} == 1
          unless nvidia_host_check_failed{check="rdma_port_down"} offset 1d == 1
      ) >= ${minNodes} and on (${keepOnly}) (
        count by (${keepOnly}) (
          nvidia_host_check_failed{check="rdma_port_down"} == 1
            and nvidia_host_check_failed{check="rdma_port_down"} offset 10m == 0
        ) >= ${minNodes}
        or ALERTS{alertname="NvidiaFleetRdmaPortsDown", alertstate="firing"}
      )
    summary: '{{ $value }} nodes have lost an RDMA port together'
    description: >-
      Check the switch that they share, and the subnet manager. Do not reboot the nodes.
      The metric nvidia_host_device_failed{check="rdma_port_down"} lists the ports.
    inhibits: {alerts: [NvidiaHostRdmaPortDown], equal: []}

  # ipmi_exporter's states are 0 nominal, 1 warning, 2 critical, and 3 non-recoverable in its native mode. The limits
  # behind them are the BMC's own. A fan that reports a speed has a metric of its own.
  - alert: NvidiaIpmiFanFailed
    values: host.rules.ipmiFanFailed
    defaults: {enabled: false, for: 5m, severity: warning}
    expr: ipmi_fan_speed_state >= 2 or ipmi_sensor_state{type="Fan"} >= 2
    summary: Fan sensor {{ $labels.name }} of ${node} is critical
    description: Replace the fan. Until then, watch the GPUs' temperatures.
    runbook: runbook.md#fan_failed

  - alert: NvidiaIpmiPowerSupplyFailed
    values: host.rules.ipmiPowerSupplyFailed
    defaults: {enabled: false, for: 5m, severity: warning}
    expr: ipmi_sensor_state{type=~"Power Supply|Power Unit"} >= 2
    summary: Power supply sensor {{ $labels.name }} of ${node} is critical
    description: Check the supply's cord and its feed, then replace it.
    runbook: runbook.md#power_supply_failed
