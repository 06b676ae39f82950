# Can the monitor see? The format of this file is described in templates/_rules.tpl.
name: nvidia-gpu-exporter
rules:
  - alert: NvidiaGpuExporterCollectionFailing
    values: prometheusRule.collectionFailing
    defaults: {for: 10m, severity: warning}
    expr: nvidia_smi_last_collect_success == 0
    summary: GPU metrics cannot be collected on ${node}
    description: >-
      At least one GPU, or the whole driver, does not answer. Run ${doctor}, and read the exporter's log.
    degrades: true
    priority: 15
    action: A GPU, or the whole driver, does not answer. Find the cause with the command below.

  - alert: NvidiaGpuExporterCollectionStale
    values: prometheusRule.collectionStale
    defaults: {severity: warning, thresholdSeconds: 300}
    expr: time() - nvidia_smi_last_collect_success_timestamp_seconds > ${thresholdSeconds}
    summary: No complete GPU reading from ${node} for {{ $value | humanizeDuration }}
    description: >-
      The driver may hang. Run ${doctor}. If it finds nothing, compare the clocks of the node and of Prometheus.
    degrades: true
    priority: 10
    action: The GPUs have not been read for a while, so the driver may hang. Find the cause with the command below.

  - alert: NvidiaGpuExporterCollectionSlow
    values: prometheusRule.collectionSlow
    defaults: {for: 10m, severity: warning, thresholdSeconds: 5}
    expr: nvidia_smi_last_collect_duration_seconds > ${thresholdSeconds}
    summary: A GPU reading takes {{ $value | humanizeDuration }} on ${node}
    description: Start nvidia-persistenced if it is not running. If it is, look for Xid 119, since a slow driver often hangs next.

  # In Kubernetes the two kinds of series come from different pods of one node; elsewhere from one instance.
  - alert: NvidiaGpuMetricsMissing
    values: host.rules.gpuMetricsMissing
    defaults: {for: 15m, severity: warning}
    expr: |
      nvidia_host_gpus > 0
        unless on (node) nvidia_smi_gpu_info{node!=""}
        unless on (instance) nvidia_smi_gpu_info
    summary: ${node} has {{ $value }} GPUs on its bus, but serves no GPU metrics
    description: >-
      No device alert can fire for this node. Fix any check that fails on it. If none does, see whether the gpu pod runs
      there, with the NVIDIA runtime.

  - alert: NvidiaHostExporterDown
    values: host.rules.hostExporterDown
    defaults: {for: 15m, severity: warning}
    expr: |
      up == 0 and on (job, instance) (
        present_over_time(nvidia_host_kernel_log_readable[1h]) or present_over_time(nvidia_host_kernel_log_readable[1d:2m])
      )
    summary: The host exporter on ${node} does not answer
    description: Its alerts have resolved, which proves nothing. See whether the node is up, then read the exporter's log.

  - alert: NvidiaHostKernelLogUnreadable
    values: host.rules.kernelLogUnreadable
    defaults: {for: 15m, severity: warning}
    expr: nvidia_host_kernel_log_readable == 0 unless on (job, instance) nvidia_host_gpus == 0
    summary: The kernel log cannot be read on ${node}
    description: Xids go unseen there. Run the exporter as root or with CAP_SYSLOG; its log gives the reason.

  - alert: NvidiaHostCheckUnknown
    values: host.rules.checkUnknown
    defaults: {for: 1h, severity: warning}
    expr: count without (check) (nvidia_host_check_unknown == 1)
    summary: "{{ $value }} checks have no verdict on ${node}"
    description: A fault there would go unseen. Run ${doctor}, which says what it cannot read.

  - alert: NvidiaHostCheckWarning
    values: host.rules.checkWarning
    defaults: {for: 1h, severity: info}
    # The name goes into `warning`, because the remediator would take a `check` label for a fault to repair.
    expr: max without (check) (label_replace(nvidia_host_check_warning == 1, "warning", "$1", "check", "(.*)"))
    summary: "${node}: {{ $labels.warning }} passes with a warning"
    description: GPU work is not affected yet. For the evidence and the fix, run ${doctor}.
