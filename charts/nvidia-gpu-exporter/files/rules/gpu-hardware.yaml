# Is a GPU wearing out, or falling behind? The format of this file is described in templates/_rules.tpl.
# nvidia_smi_gpu_fault is what one collection shows, by the table that `doctor` and the status page use too. These rules
# add time to it. docs/gpu-health.md gives the source of each threshold.
name: nvidia-gpu-hardware
rules:
  - alert: NvidiaGpuMemoryBeyondRepair
    values: host.rules.memoryBeyondRepair
    defaults: {severity: critical}
    expr: nvidia_smi_gpu_fault{fault=~"sram_threshold|memory_unrepairable"} == 1
    summary: >-
      GPU {{ $labels.pci_bus_id }} on ${node} has
      {{ if eq $labels.fault "sram_threshold" }}too many SRAM errors{{ else }}memory that it cannot repair{{ end }}
    description: No reset fixes this. Take the GPU out of service, run nvidia-bug-report.sh and ask for a replacement.
    action: Take the GPU out of service, run nvidia-bug-report.sh and ask for a replacement.
    priority: 90

  - alert: NvidiaGpuInforomCorrupt
    values: host.rules.inforomCorrupt
    defaults: {for: 15m, severity: warning}
    expr: nvidia_smi_gpu_fault{fault="inforom_corrupt"} == 1
    summary: The InfoROM of GPU {{ $labels.pci_bus_id }} on ${node} is corrupt
    description: >-
      The GPU may forget which of its memory is bad. Power-cycle the node when it is idle. If the InfoROM stays corrupt,
      ask the vendor to replace the GPU.

  # A link that was seen to go down has an alert of its own, which names the link.
  - alert: NvidiaGpuNvlinkMissing
    values: host.rules.nvlinkMissing
    defaults: {for: 10m, severity: warning}
    expr: |
      nvidia_smi_gpu_fault{fault="nvlink_missing"} == 1 unless on (uuid) ALERTS{alertname="NvidiaGpuNvlinkDown"}
    summary: GPU {{ $labels.pci_bus_id }} on ${node} has fewer NVLinks up than it should
    description: >-
      Jobs that span GPUs run slower or fail. Drain the node and reset its GPUs. If the link stays down, ask the vendor.

  # The errors have to keep coming, so that one burst at a reset raises nothing. rate() would read ten times as
  # many samples. The counters are read every 3 minutes, of which 6 is a multiple. Without a link label, a series is the
  # total of the GPU's links.
  - alert: NvidiaGpuNvlinkErrors
    values: host.rules.nvlinkErrors
    defaults: {for: 15m, severity: warning, crcPerSecond: 100}
    expr: |
      group without (type) (
        nvidia_smi_nvlink_errors_total{type=~"replay|recovery|link_recovery"}
          > nvidia_smi_nvlink_errors_total{type=~"replay|recovery|link_recovery"} offset 6m
        or (
          nvidia_smi_nvlink_errors_total{type=~"crc|symbol"} - nvidia_smi_nvlink_errors_total{type=~"crc|symbol"} offset 6m
        ) / 360 > ${crcPerSecond}
      )
    summary: >-
      {{ with $labels.link }}NVLink {{ . }}{{ else }}An NVLink{{ end }} of GPU {{ $labels.uuid }} on ${node} keeps making errors
    description: >-
      The link is slower for it, and may fail. Drain the node when you can, and reset its GPUs. If the errors come back,
      reseat the GPU or its bridge.

  # From Gen3 on, a lane carries 2 ^ generation gigatransfers a second.
  - alert: NvidiaGpuPcieReplays
    values: host.rules.pcieReplays
    defaults: {for: 15m, severity: warning}
    expr: |
      60 * rate(nvidia_smi_pcie_replays_total[5m])
        > ceil(0.06 * 2 ^ clamp_min(nvidia_smi_pcie_link_gen_max, 3) * nvidia_smi_pcie_link_width_max)
    summary: GPU {{ $labels.uuid }} on ${node} resends {{ printf "%.0f" $value }} PCIe packets a minute
    description: Its link is poor, and the GPU may fall off the bus. Drain the node, and reseat the GPU and its riser.

  # The next four faults come and go with the load. Each rule asks in what share of the scrapes the fault was there.
  # One hot GPU shows several of them, so a rule stays quiet while an alert that is nearer to the cause fires.
  - alert: NvidiaGpuHardwareSlowdown
    values: host.rules.hardwareSlowdown
    defaults: {for: 5m, severity: warning}
    expr: |
      count_over_time(nvidia_smi_gpu_fault{fault="hardware_slowdown"}[10m])
        / ignoring (fault) group_left count_over_time(nvidia_smi_gpu_up[10m]) >= 0.6
    summary: The hardware of GPU {{ $labels.pci_bus_id }} on ${node} slows it down
    description: >-
      The GPU blames neither heat nor the power brake. Check the power supplies and the GPU's cables, then the cooling.

  - alert: NvidiaGpuThermalMarginLow
    values: host.rules.thermalMarginLow
    # Longer than the wait of NvidiaGpuThermalSlowdown, so that it fires first when both begin together.
    defaults: {for: 8m, severity: warning}
    expr: |
      count_over_time(nvidia_smi_gpu_fault{fault="thermal_margin"}[10m])
        / ignoring (fault) group_left count_over_time(nvidia_smi_gpu_up[10m]) >= 0.6
      unless on (uuid) present_over_time(
        ALERTS{alertname="NvidiaGpuThermalSlowdown", alertstate="firing"}[15m]
      )
    summary: GPU {{ $labels.pci_bus_id }} on ${node} has no thermal margin left
    description: It runs at or above its highest operating temperature. Check the fans, the airflow and its heat sink.

  - alert: NvidiaGpuSlowerThanSiblings
    values: host.rules.slowerThanSiblings
    defaults: {for: 15m, severity: warning}
    expr: |
      count_over_time(nvidia_smi_gpu_fault{fault="slower"}[15m])
        / ignoring (fault) group_left count_over_time(nvidia_smi_gpu_up[15m]) >= 0.6
      unless on (uuid) present_over_time(
        ALERTS{alertname=~"NvidiaGpu(ThermalSlowdown|ThermalMarginLow|HardwareSlowdown|PowerBrake)", alertstate="firing"}[15m]
      ) unless on (uuid) ALERTS{alertname="NvidiaGpuHotterThanSiblings"}
    summary: GPU {{ $labels.pci_bus_id }} on ${node} runs much slower than its siblings
    description: >-
      A job that spans the GPUs waits for the slowest. The GPU's dashboard shows why its clock is lowered. If it shows
      no reason, look for a clock that was locked with `nvidia-smi -lgc`.

  - alert: NvidiaGpuHotterThanSiblings
    values: host.rules.hotterThanSiblings
    defaults: {for: 30m, severity: warning}
    expr: |
      count_over_time(nvidia_smi_gpu_fault{fault="hotter"}[15m])
        / ignoring (fault) group_left count_over_time(nvidia_smi_gpu_up[15m]) >= 0.6
      unless on (uuid) present_over_time(
        ALERTS{alertname=~"NvidiaGpu(ThermalSlowdown|ThermalMarginLow)", alertstate="firing"}[15m]
      )
    summary: GPU {{ $labels.pci_bus_id }} on ${node} runs much hotter than its siblings
    description: It draws no more power than they do. Check its heat sink or cold plate, and the fans in front of it.

  - alert: NvidiaGpuSettingsDiffer
    values: host.rules.settingsDiffer
    defaults: {for: 1h, severity: warning}
    expr: nvidia_smi_gpu_fault{fault=~"vbios_differs|ecc_mode_differs|power_limit_differs"} == 1
    summary: >-
      GPU {{ $labels.pci_bus_id }} on ${node} has another
      {{ if eq $labels.fault "vbios_differs" }}VBIOS{{ else if eq $labels.fault "ecc_mode_differs" }}ECC mode{{ else }}power limit{{ end }}
      than its siblings
    description: This often follows the exchange of a GPU. Unless it is meant, align it with the others.
