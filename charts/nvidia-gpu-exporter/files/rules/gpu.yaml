# Is the hardware well? The format of this file is described in templates/_rules.tpl.
name: nvidia-gpu-health
rules:
  - alert: NvidiaGpuLost
    values: host.rules.gpuLost
    defaults: {for: 2m, severity: critical}
    expr: nvidia_smi_gpu_up == 0
    summary: GPU {{ or $labels.pci_bus_id $labels.uuid }} on ${node} does not answer
    description: >-
      It fell off the bus, hangs or needs a reset. Drain the node and run ${doctor}. If the GPU stays away after one
      reboot, power-cycle the machine.
    priority: 40
    action: A GPU does not answer. Drain the node, then reset the GPU or reboot, as the command below advises.

  # It counts UUIDs: where `instance` is the node's name, two pods overlap in it during a rollout.
  - alert: NvidiaGpuMissing
    values: prometheusRule.gpuMissing
    defaults: {enabled: false, for: 10m, severity: warning}
    expr: |
      (
        count without (uuid) (group by (job, instance, node, namespace, uuid) (nvidia_smi_gpu_info))
          or 0 * count by (job, instance, node, namespace) (nvidia_smi_last_collect_success)
      ) < max_over_time(
        count without (uuid) (group by (job, instance, node, namespace, uuid) (nvidia_smi_gpu_info))[6h:2m]
      ) and on (job, instance) nvidia_smi_last_collect_success == 1
    summary: ${node} is down to {{ $value }} GPUs
    description: It had more within the last 6 hours. Unless one was taken out on purpose, run ${doctor}.

  - alert: NvidiaGpuRecoveryActionNeeded
    values: prometheusRule.recoveryAction
    defaults: {severity: critical}
    expr: nvidia_smi_gpu_recovery_action > 0
    summary: The driver asks for the recovery of GPU {{ $labels.uuid }} on ${node}
    description: >-
      Drain the node, then
      {{ if or (eq $value 2.0) (eq $value 7.0) }}reboot it{{ else if or (eq $value 1.0) (eq $value 4.0) (eq $value 6.0) }}reset the GPU{{ else }}run ${smi} and do what it shows under "GPU Recovery Action"{{ end }}
      (recovery action {{ $value }}).
    priority: 30
    action: >-
      The driver asks for a GPU's recovery. Drain the node, then run ${smi} and do what it shows under "GPU Recovery Action".

  # Both pods may report one Xid, a scrape apart and with different labels, and a change of labels would be a second
  # alert. So: the host's series if it raised the alert; else the device's; else the host's. Where the host does not know
  # the UUID, the node and the code must do to tell that the two are one.
  - alert: NvidiaGpuXidCritical
    values: prometheusRule.xidCritical
    defaults: {severity: critical, codes: [48, 62, 64, 74, 79, 95, 119, 120]}
    expr: |
      (
        time() - nvidia_host_xid_last_timestamp_seconds{xid=~"${codes}"} < 600
          and on (instance, pci_bus_id, xid) ALERTS{alertname="NvidiaGpuXidCritical"}
      ) or on (uuid, xid) (
        time() - nvidia_smi_xid_last_timestamp_seconds{xid=~"${codes}"} < 600
          unless on (node, xid) ALERTS{alertname="NvidiaGpuXidCritical", node!="", uuid=""}
      ) or (
        time() - nvidia_host_xid_last_timestamp_seconds{xid=~"${codes}"} < 600
          unless on (uuid, xid) time() - nvidia_smi_xid_last_timestamp_seconds < 600
          unless on (node, uuid, xid) time() - max by (node, xid) (nvidia_smi_xid_last_timestamp_seconds{node!=""}) < 600
      )
    summary: Xid {{ $labels.xid }} on GPU {{ or $labels.uuid $labels.pci_bus_id }} of ${node}
    description: >-
      Drain the node, then run ${doctor} to see whether to reset the GPU or to reboot. This alert ends after 10 minutes,
      fixed or not.
    priority: 10
    action: A GPU logged a critical Xid. Drain the node, then reset the GPU or reboot, as the command below advises.

  - alert: NvidiaGpuXidWarning
    values: prometheusRule.xidWarning
    defaults: {severity: warning, codes: [94]}
    expr: |
      (
        time() - nvidia_host_xid_last_timestamp_seconds{xid=~"${codes}"} < 600
          and on (instance, pci_bus_id, xid) ALERTS{alertname="NvidiaGpuXidWarning"}
      ) or on (uuid, xid) (
        time() - nvidia_smi_xid_last_timestamp_seconds{xid=~"${codes}"} < 600
          unless on (node, xid) ALERTS{alertname="NvidiaGpuXidWarning", node!="", uuid=""}
      ) or (
        time() - nvidia_host_xid_last_timestamp_seconds{xid=~"${codes}"} < 600
          unless on (uuid, xid) time() - nvidia_smi_xid_last_timestamp_seconds < 600
          unless on (node, uuid, xid) time() - max by (node, xid) (nvidia_smi_xid_last_timestamp_seconds{node!=""}) < 600
      )
    summary: Xid {{ $labels.xid }} on GPU {{ or $labels.uuid $labels.pci_bus_id }} of ${node}
    description: Restart the application that ran on this GPU. The others can go on.
    degrades: true
    priority: 20
    action: An error has hit one application. Restart it; the others can go on.

  - alert: NvidiaHostKernelFault
    values: host.rules.kernelFault
    defaults: {severity: warning}
    expr: time() - nvidia_host_kernel_fault_last_timestamp_seconds{fault=~"rm_init_failed|reset_required"} < 600
    summary: The driver logged {{ $labels.fault }} on ${node}
    description: A GPU did not start, or wants a reset, without an Xid. Run ${doctor}.
    degrades: true
    priority: 40
    action: A GPU did not start, or wants a reset, without an Xid. Do what the command below advises.

  - alert: NvidiaGpuUncorrectableEccErrors
    values: prometheusRule.uncorrectableEcc
    defaults: {severity: critical}
    expr: nvidia_smi_ecc_errors_uncorrected_volatile_total > 0
    summary: GPU {{ $labels.uuid }} on ${node} has {{ $value }} uncorrectable memory errors
    description: Results computed on it may be wrong. Drain the node and reset the GPU, which retires the bad memory.
    priority: 20
    action: A GPU has uncorrectable memory errors, so its results may be wrong. Drain the node and reset the GPU.

  - alert: NvidiaGpuRowRemapFailure
    values: prometheusRule.rowRemapFailure
    defaults: {severity: critical}
    expr: nvidia_smi_remapped_rows_failure == 1
    summary: GPU {{ $labels.uuid }} on ${node} could not remap a bad memory row
    description: No reset fixes this. Take the GPU out of service, run nvidia-bug-report.sh and ask for a replacement.
    priority: 90
    action: A GPU could not remap a bad memory row, and no reset fixes that. Drain the node and have the GPU replaced.

  - alert: NvidiaGpuRowRemapPending
    values: prometheusRule.rowRemapPending
    defaults: {severity: warning}
    expr: nvidia_smi_remapped_rows_pending == 1
    summary: GPU {{ $labels.uuid }} on ${node} has a memory row waiting to be remapped
    description: Let its jobs finish, then reset the GPU.
    degrades: true
    priority: 30
    action: A memory row waits to be remapped. Let the GPU's jobs finish, then reset it.

  - alert: NvidiaGpuRetiredPagesPending
    values: prometheusRule.retiredPagesPending
    defaults: {severity: warning}
    expr: nvidia_smi_retired_pages_pending == 1
    summary: GPU {{ $labels.uuid }} on ${node} has a memory page waiting to be retired
    description: Let its jobs finish, then reset the GPU. If it cannot be reset, reboot the node.
    degrades: true
    priority: 30
    action: A memory page waits to be retired. Let the GPU's jobs finish, then reset it; if that fails, reboot.

  # Newer drivers say "event" where older ones say "throttle".
  - alert: NvidiaGpuThermalSlowdown
    values: prometheusRule.thermalSlowdown
    defaults: {for: 5m, severity: warning}
    expr: |
      nvidia_smi_clocks_event_reasons_hw_thermal_slowdown == 1
        or nvidia_smi_clocks_throttle_reasons_hw_thermal_slowdown == 1
    summary: GPU {{ $labels.uuid }} on ${node} is so hot that its hardware slows it down
    description: Check the fans, the airflow and the inlet temperature. Move work off the node until it has cooled.

  - alert: NvidiaGpuSoftwareThermalSlowdown
    values: prometheusRule.swThermalSlowdown
    defaults: {enabled: false, for: 30m, severity: warning}
    expr: |
      nvidia_smi_clocks_event_reasons_sw_thermal_slowdown == 1
        or nvidia_smi_clocks_throttle_reasons_sw_thermal_slowdown == 1
    summary: The driver slows GPU {{ $labels.uuid }} on ${node} down to hold its temperature
    description: Jobs on it run slower than on its peers. Improve the cooling, or lower the power limit.

  - alert: NvidiaGpuPowerBrake
    values: prometheusRule.powerBrake
    defaults: {for: 5m, severity: warning}
    expr: |
      nvidia_smi_clocks_event_reasons_hw_power_brake_slowdown == 1
        or nvidia_smi_clocks_throttle_reasons_hw_power_brake_slowdown == 1
    summary: The machine holds the power brake on GPU {{ $labels.uuid }} of ${node}
    description: Check the power supplies, their feeds and the GPU's cables. The BMC's event log often names the part.

  - alert: NvidiaGpuTemperatureHigh
    values: prometheusRule.temperatureHigh
    defaults: {enabled: false, for: 10m, severity: warning, thresholdCelsius: 85}
    expr: nvidia_smi_temperature_gpu > ${thresholdCelsius}
    summary: GPU {{ $labels.uuid }} on ${node} is at {{ $value }} °C
    description: Check the fans and the airflow, and compare it with the node's other GPUs.

  # States 1 and 2 are "not started" and "in progress". "Completed" alone is not healthy: the status must be 0 too.
  - alert: NvidiaGpuFabricUnhealthy
    values: host.rules.fabricUnhealthy
    defaults: {for: 10m, severity: critical}
    expr: |
      nvidia_smi_fabric_state == 1
        or nvidia_smi_fabric_state == 2
        or nvidia_smi_fabric_status != 0
        or nvidia_smi_fabric_health_summary == 2
        or nvidia_smi_fabric_health_route_unhealthy == 1
        or nvidia_smi_fabric_health_incorrect_configuration > 0
    summary: The NVLink fabric of GPU {{ $labels.uuid }} on ${node} is not healthy
    description: >-
      CUDA may refuse to start there, with error 802. Run ${doctor}, and read Fabric Manager's log.
    priority: 5
    action: A GPU has not joined its NVLink fabric. Read Fabric Manager's log, and do what the command below advises.

  - alert: NvidiaSwitchFatalError
    values: host.rules.sxidFatal
    defaults: {severity: critical}
    expr: time() - nvidia_host_sxid_last_timestamp_seconds{fatal="true"} < 600
    summary: Fatal SXid {{ $labels.sxid }} on NVSwitch {{ $labels.pci_bus_id }} of ${node}
    description: >-
      Jobs that use NVLink there fail or hang. Drain and reboot the node. This alert ends after 10 minutes, fixed or
      not.
    priority: 45
    action: An NVSwitch logged a fatal error. Drain the node and reboot it.
