# Do the GPUs' links carry what they should? The format of this file is described in templates/_rules.tpl.
name: nvidia-gpu-links
rules:
  # A link that was never cabled is down too, and MIG mode may turn all of them off. The alert's own series remembers
  # that the link was once up, across a reboot too: a day of every link's samples would be too much to read each time.
  # Where only a GPU's totals are served, no link can be remembered, so the count is compared with the past week's.
  # The subqueries here and below keep each rule under a million samples at 500 nodes.
  - alert: NvidiaGpuNvlinkDown
    values: host.rules.nvlinkDown
    defaults: {for: 5m, severity: warning}
    expr: |
      nvidia_smi_nvlink_up == 0 and on (uuid, link) (
        nvidia_smi_nvlink_up offset 1m == 1
          or max_over_time(nvidia_smi_nvlink_up[30m:5m]) == 1
          or present_over_time(ALERTS{alertname="NvidiaGpuNvlinkDown"}[6h])
      ) unless on (uuid) nvidia_smi_mig_mode_current == 1
      or (
        nvidia_smi_nvlinks_up < on (uuid) group_left () max by (uuid) (max_over_time(nvidia_smi_nvlinks_up[2h:1m]))
          or nvidia_smi_nvlinks_up < on (uuid) group_left () max by (uuid) (max_over_time(nvidia_smi_nvlinks_up[7d:2h]))
      ) unless on (uuid) nvidia_smi_mig_mode_current == 1
    summary: >-
      {{ with $labels.link }}NVLink {{ . }}{{ else }}An NVLink{{ end }} of GPU {{ $labels.uuid }} on ${node} went down
    description: Jobs that span GPUs run slower or fail. Drain the node and reset the GPU.

  # An idle GPU may narrow its link to save power, and a slot may be narrow by design. So the GPU must be busy, and
  # either have had more lanes or have fewer than its siblings. The host's check knows how each slot is wired, so it
  # overrules the siblings. The alert's own series remembers that the link was once wider.
  - alert: NvidiaGpuPcieLinkNarrow
    values: host.rules.pcieLinkNarrow
    defaults: {for: 15m, severity: warning}
    expr: |
      nvidia_smi_pcie_link_width_current < nvidia_smi_pcie_link_width_max
      and on (uuid) (
        avg_over_time(nvidia_smi_utilization_gpu_ratio[5m]) > 0.2
          or avg_over_time(nvidia_smi_mig_graphics_activity_ratio[5m]) > 0.2
      ) and on (uuid) (
        max by (uuid) (max_over_time(nvidia_smi_pcie_link_width_current[6h:5m]))
          > max by (uuid) (nvidia_smi_pcie_link_width_current)
        or max by (uuid) (max_over_time(nvidia_smi_pcie_link_width_current[20m:1m]))
          > max by (uuid) (nvidia_smi_pcie_link_width_current)
        or present_over_time(ALERTS{alertname="NvidiaGpuPcieLinkNarrow", alertstate="firing"}[6h])
        or (
          nvidia_smi_gpu_fault{fault="pcie_link_narrow"} == 1
            unless on (node) nvidia_host_check_failed{check="pcie_link_degraded", node!=""} == 0
            unless on (instance) nvidia_host_check_failed{check="pcie_link_degraded"} == 0
        )
      )
    summary: GPU {{ $labels.uuid }} on ${node} works on only {{ $value }} PCIe lanes
    description: Transfers to it are slower than they should be. Drain the node, and reseat the GPU and its riser.
