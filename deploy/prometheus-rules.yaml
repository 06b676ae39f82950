# Generated from the Helm chart by `make generate`. See docs/alerts.md.
groups:
- name: nvidia-gpu-nodes
  rules:
  - alert: NvidiaHostDriverNotLoaded
    expr: nvidia_host_check_failed{check="driver_not_loaded"} == 1
    for: 10m
    labels:
      check: driver_not_loaded
      severity: critical
    annotations:
      description: 'For the evidence, run `nvidia-gpu-exporter doctor` on the node. Repair: Load the module; else build
        it; else install the driver.'
      runbook: docs/runbook.md#driver_not_loaded
      summary: '{{ or $labels.node $labels.instance }}: A supported GPU is on the bus, and its driver is not loaded'
  - alert: NvidiaHostDriverVersionMismatch
    expr: nvidia_host_check_failed{check="driver_version_mismatch"} == 1
    for: 5m
    labels:
      check: driver_version_mismatch
      severity: critical
    annotations:
      description: 'For the evidence, run `nvidia-gpu-exporter doctor` on the node. Repair: Reload or reboot if the module
        on disk matches the libraries; else reinstall first.'
      runbook: docs/runbook.md#driver_version_mismatch
      summary: '{{ or $labels.node $labels.instance }}: The loaded module and the libraries differ, so no new CUDA process
        can start'
  - alert: NvidiaHostDriverFilesMissing
    expr: nvidia_host_check_failed{check="driver_files_missing"} == 1
    for: 5m
    labels:
      check: driver_files_missing
      severity: critical
    annotations:
      description: 'For the evidence, run `nvidia-gpu-exporter doctor` on the node. Repair: Reinstall the same version.'
      runbook: docs/runbook.md#driver_files_missing
      summary: '{{ or $labels.node $labels.instance }}: libcuda.so.1, libnvidia-ml.so.1 or the running kernel''s module
        is gone'
  - alert: NvidiaHostDriverUnsupported
    expr: nvidia_host_check_failed{check="driver_unsupported"} == 1
    for: 10m
    labels:
      check: driver_unsupported
      severity: critical
    annotations:
      description: 'For the evidence, run `nvidia-gpu-exporter doctor` on the node. Repair: Install a driver that can.'
      runbook: docs/runbook.md#driver_unsupported
      summary: '{{ or $labels.node $labels.instance }}: The driver''s branch or module flavour cannot drive these GPUs'
  - alert: NvidiaHostNouveauBound
    expr: nvidia_host_check_failed{check="nouveau_bound"} == 1
    for: 10m
    labels:
      check: nouveau_bound
      severity: critical
    annotations:
      description: 'For the evidence, run `nvidia-gpu-exporter doctor` on the node. Repair: Blacklist it, rebuild the
        initramfs and reboot.'
      runbook: docs/runbook.md#nouveau_bound
      summary: '{{ or $labels.node $labels.instance }}: One of the kernel''s own drivers holds a GPU: nouveau, nova or
        nvidiafb'
  - alert: NvidiaHostDeviceNodesMissing
    expr: nvidia_host_check_failed{check="device_nodes_missing"} == 1
    for: 10m
    labels:
      check: device_nodes_missing
      severity: critical
    annotations:
      description: 'For the evidence, run `nvidia-gpu-exporter doctor` on the node. Repair: Create them, and add a udev
        rule that does so at each boot.'
      runbook: docs/runbook.md#device_nodes_missing
      summary: '{{ or $labels.node $labels.instance }}: nvidia-uvm or CUDA''s device nodes are missing, and their first
        use cannot create them'
  - alert: NvidiaHostMigWithoutInstances
    expr: nvidia_host_check_failed{check="mig_without_instances"} == 1
    for: 15m
    labels:
      check: mig_without_instances
      severity: critical
    annotations:
      description: 'For the evidence, run `nvidia-gpu-exporter doctor` on the node. Repair: Apply nvidia-mig-manager''s
        layout, if the node has one.'
      runbook: docs/runbook.md#mig_without_instances
      summary: '{{ or $labels.node $labels.instance }}: A GPU is in MIG mode and has no instances, so nothing can run
        on it'
  - alert: NvidiaHostVgpuUnlicensed
    expr: nvidia_host_check_failed{check="vgpu_unlicensed"} == 1
    for: 15m
    labels:
      check: vgpu_unlicensed
      severity: critical
    annotations:
      description: 'For the evidence, run `nvidia-gpu-exporter doctor` on the node. Repair: Enable and start nvidia-gridd.
        The licence itself is a person''s job.'
      runbook: docs/runbook.md#vgpu_unlicensed
      summary: '{{ or $labels.node $labels.instance }}: A vGPU has no licence, or its licence daemon does not run'
  - alert: NvidiaHostToolkitMissing
    expr: nvidia_host_check_failed{check="toolkit_missing"} == 1
    for: 15m
    labels:
      check: toolkit_missing
      severity: critical
    annotations:
      description: 'For the evidence, run `nvidia-gpu-exporter doctor` on the node. Repair: Install the toolkit.'
      runbook: docs/runbook.md#toolkit_missing
      summary: '{{ or $labels.node $labels.instance }}: The node has a container runtime, but no NVIDIA container toolkit'
  - alert: NvidiaHostToolkitConfigBroken
    expr: nvidia_host_check_failed{check="toolkit_config_broken"} == 1
    for: 15m
    labels:
      check: toolkit_config_broken
      severity: critical
    annotations:
      description: 'For the evidence, run `nvidia-gpu-exporter doctor` on the node. Repair: Correct the setting, where
        its right value is certain.'
      runbook: docs/runbook.md#toolkit_config_broken
      summary: '{{ or $labels.node $labels.instance }}: The container toolkit''s config.toml cannot be loaded, or has
        a setting that keeps containers from their GPUs'
  - alert: NvidiaHostCdiStale
    expr: nvidia_host_check_failed{check="cdi_stale"} == 1
    for: 5m
    labels:
      check: cdi_stale
      severity: critical
    annotations:
      description: 'For the evidence, run `nvidia-gpu-exporter doctor` on the node. Repair: Regenerate it, through its
        owner if it has one.'
      runbook: docs/runbook.md#cdi_stale
      summary: '{{ or $labels.node $labels.instance }}: The CDI spec no longer matches the node, cannot be parsed, conflicts
        with another, or is needed and missing'
  - alert: NvidiaHostContainerdRuntimeMissing
    expr: nvidia_host_check_failed{check="containerd_runtime_missing"} == 1
    for: 10m
    labels:
      check: containerd_runtime_missing
      severity: critical
    annotations:
      description: 'For the evidence, run `nvidia-gpu-exporter doctor` on the node. Repair: Add the handler without losing
        a setting, and restart containerd.'
      runbook: docs/runbook.md#containerd_runtime_missing
      summary: '{{ or $labels.node $labels.instance }}: containerd has no usable nvidia handler, or will have none after
        its next restart'
  - alert: NvidiaHostContainerdTemplateBare
    expr: nvidia_host_check_failed{check="containerd_template_bare"} == 1
    for: 10m
    labels:
      check: containerd_template_bare
      severity: critical
    annotations:
      description: 'For the evidence, run `nvidia-gpu-exporter doctor` on the node. Repair: Remove the template, and restart
        once.'
      runbook: docs/runbook.md#containerd_template_bare
      summary: '{{ or $labels.node $labels.instance }}: K3s or RKE2 has, or still runs on, a two-line template in place
        of its containerd config'
  - alert: NvidiaHostContainerdDown
    expr: nvidia_host_check_failed{check="containerd_down"} == 1
    for: 10m
    labels:
      check: containerd_down
      severity: critical
    annotations:
      description: 'For the evidence, run `nvidia-gpu-exporter doctor` on the node. Repair: Restart the service, unless
        it was stopped on purpose or its config is at fault.'
      runbook: docs/runbook.md#containerd_down
      summary: '{{ or $labels.node $labels.instance }}: The containerd that should run this node''s pods is stopped, or
        does not serve CRI'
  - alert: NvidiaHostDockerConfigBroken
    expr: nvidia_host_check_failed{check="docker_config_broken"} == 1
    for: 10m
    labels:
      check: docker_config_broken
      severity: critical
    annotations:
      description: 'For the evidence, run `nvidia-gpu-exporter doctor` on the node. Repair: Add or correct the nvidia
        runtime without losing a setting, and reload Docker.'
      runbook: docs/runbook.md#docker_config_broken
      summary: '{{ or $labels.node $labels.instance }}: Docker cannot start on its config, or lacks a usable nvidia runtime
        where one is needed'
  - alert: NvidiaHostDockerDown
    expr: nvidia_host_check_failed{check="docker_down"} == 1
    for: 10m
    labels:
      check: docker_down
      severity: critical
    annotations:
      description: 'For the evidence, run `nvidia-gpu-exporter doctor` on the node. Repair: Start it, unless it was stopped
        on purpose.'
      runbook: docs/runbook.md#docker_down
      summary: '{{ or $labels.node $labels.instance }}: Docker is enabled, but is not running'
  - alert: NvidiaHostPodmanCdiUnusable
    expr: nvidia_host_check_failed{check="podman_cdi_unusable"} == 1
    for: 10m
    labels:
      check: podman_cdi_unusable
      severity: critical
    annotations:
      description: 'For the evidence, run `nvidia-gpu-exporter doctor` on the node. Repair: Generate a spec that this
        Podman reads, where it looks for one.'
      runbook: docs/runbook.md#podman_cdi_unusable
      summary: '{{ or $labels.node $labels.instance }}: Podman has no CDI spec that it can read'
  - alert: NvidiaHostOciHookBroken
    expr: nvidia_host_check_failed{check="oci_hook_broken"} == 1
    for: 10m
    labels:
      check: oci_hook_broken
      severity: critical
    annotations:
      description: 'For the evidence, run `nvidia-gpu-exporter doctor` on the node. Repair: Remove it where containers
        can do without it, and correct it otherwise.'
      runbook: docs/runbook.md#oci_hook_broken
      summary: '{{ or $labels.node $labels.instance }}: NVIDIA''s OCI hook for Podman or CRI-O is invalid, names a program
        that is gone, or conflicts with CDI'
  - alert: NvidiaHostCrioRuntimeMissing
    expr: nvidia_host_check_failed{check="crio_runtime_missing"} == 1
    for: 10m
    labels:
      check: crio_runtime_missing
      severity: critical
    annotations:
      description: 'For the evidence, run `nvidia-gpu-exporter doctor` on the node. Repair: Add or correct the handler
        in a drop-in, and restart CRI-O.'
      runbook: docs/runbook.md#crio_runtime_missing
      summary: '{{ or $labels.node $labels.instance }}: CRI-O cannot start on its config, or has no usable nvidia handler,
        OCI hook or CDI spec'
  - alert: NvidiaHostCrioDown
    expr: nvidia_host_check_failed{check="crio_down"} == 1
    for: 10m
    labels:
      check: crio_down
      severity: critical
    annotations:
      description: 'For the evidence, run `nvidia-gpu-exporter doctor` on the node. Repair: Restart it, unless it was
        stopped on purpose.'
      runbook: docs/runbook.md#crio_down
      summary: '{{ or $labels.node $labels.instance }}: CRI-O is enabled, but is not running or not ready'
  - alert: NvidiaHostOperatorStuck
    expr: nvidia_host_check_failed{check="operator_stuck"} == 1
    for: 15m
    labels:
      check: operator_stuck
      severity: critical
    annotations:
      description: 'For the evidence, run `nvidia-gpu-exporter doctor` on the node. Repair: On Kubernetes, restart the
        pod that is stuck, once, unless its log shows that this would not help.'
      runbook: docs/runbook.md#operator_stuck
      summary: '{{ or $labels.node $labels.instance }}: The GPU Operator does not get past its driver, toolkit, CUDA or
        plugin validation'
  - alert: NvidiaHostDevicePluginUnregistered
    expr: nvidia_host_check_failed{check="device_plugin_unregistered"} == 1
    for: 15m
    labels:
      check: device_plugin_unregistered
      severity: critical
    annotations:
      description: 'For the evidence, run `nvidia-gpu-exporter doctor` on the node. Repair: On Kubernetes, restart it
        once, and only if every GPU check passes.'
      runbook: docs/runbook.md#device_plugin_unregistered
      summary: '{{ or $labels.node $labels.instance }}: The device plugin runs on this node, but offers the kubelet no
        GPU, or withholds one that no check faults'
  - alert: NvidiaHostFabricManagerMissing
    expr: nvidia_host_check_failed{check="fabric_manager_missing"} == 1
    for: 10m
    labels:
      check: fabric_manager_missing
      severity: critical
    annotations:
      description: '{{ range printf "nvidia_host_check_gpu{instance=%q,check=%q}" $labels.instance $labels.check | query
        }}GPU {{ .Labels.pci_bus_id }}. {{ end }}For the evidence, run `nvidia-gpu-exporter doctor` on the node. Repair:
        Install it at the driver''s exact version, and start it.'
      runbook: docs/runbook.md#fabric_manager_missing
      summary: '{{ or $labels.node $labels.instance }}: An NVSwitch board has no Fabric Manager, or an HGX B200 or B300
        no nvlsm'
  - alert: NvidiaHostFabricManagerMismatch
    expr: nvidia_host_check_failed{check="fabric_manager_mismatch"} == 1
    for: 5m
    labels:
      check: fabric_manager_mismatch
      severity: critical
    annotations:
      description: '{{ range printf "nvidia_host_check_gpu{instance=%q,check=%q}" $labels.instance $labels.check | query
        }}GPU {{ .Labels.pci_bus_id }}. {{ end }}For the evidence, run `nvidia-gpu-exporter doctor` on the node. Repair:
        Install it at the driver''s exact version, and start it.'
      runbook: docs/runbook.md#fabric_manager_mismatch
      summary: '{{ or $labels.node $labels.instance }}: Fabric Manager''s version differs from the driver''s'
  - alert: NvidiaHostFabricManagerDown
    expr: nvidia_host_check_failed{check="fabric_manager_down"} == 1
    for: 5m
    labels:
      check: fabric_manager_down
      severity: critical
    annotations:
      description: '{{ range printf "nvidia_host_check_gpu{instance=%q,check=%q}" $labels.instance $labels.check | query
        }}GPU {{ .Labels.pci_bus_id }}. {{ end }}For the evidence, run `nvidia-gpu-exporter doctor` on the node. Repair:
        Start it.'
      runbook: docs/runbook.md#fabric_manager_down
      summary: '{{ or $labels.node $labels.instance }}: Fabric Manager is installed, but not running'
  - alert: NvidiaHostFabricNotReady
    expr: nvidia_host_check_failed{check="fabric_not_ready"} == 1
    for: 10m
    labels:
      check: fabric_not_ready
      severity: critical
    annotations:
      description: '{{ range printf "nvidia_host_check_gpu{instance=%q,check=%q}" $labels.instance $labels.check | query
        }}GPU {{ .Labels.pci_bus_id }}. {{ end }}For the evidence, run `nvidia-gpu-exporter doctor` on the node. Repair:
        Restart Fabric Manager once; then it is a person''s job.'
      runbook: docs/runbook.md#fabric_not_ready
      summary: '{{ or $labels.node $labels.instance }}: A GPU''s fabric is not both Completed and Success'
  - alert: NvidiaHostGpuMissing
    expr: nvidia_host_check_failed{check="gpu_missing"} == 1
    for: 5m
    labels:
      check: gpu_missing
      severity: critical
    annotations:
      description: '{{ range printf "nvidia_host_check_gpu{instance=%q,check=%q}" $labels.instance $labels.check | query
        }}GPU {{ .Labels.pci_bus_id }}. {{ end }}For the evidence, run `nvidia-gpu-exporter doctor` on the node. Repair:
        Reboot once, unless the cause would outlast that; then it is a person''s job.'
      runbook: docs/runbook.md#gpu_missing
      summary: '{{ or $labels.node $labels.instance }}: Fewer GPUs work than the bus shows, or than are expected'
  - alert: NvidiaHostGpuNeedsReset
    expr: nvidia_host_check_failed{check="gpu_needs_reset"} == 1
    for: 1m
    labels:
      check: gpu_needs_reset
      severity: critical
    annotations:
      description: '{{ range printf "nvidia_host_check_gpu{instance=%q,check=%q}" $labels.instance $labels.check | query
        }}GPU {{ .Labels.pci_bus_id }}. {{ end }}For the evidence, run `nvidia-gpu-exporter doctor` on the node. Repair:
        Reset the GPU; if that fails, reboot. After a reset by hand, run `nvidia-gpu-remediator ack` on the node.'
      runbook: docs/runbook.md#gpu_needs_reset
      summary: '{{ or $labels.node $labels.instance }}: An unresolved Xid, bad memory or the driver says that a GPU must
        be reset'
  - alert: NvidiaHostGpuNeedsReboot
    expr: nvidia_host_check_failed{check="gpu_needs_reboot"} == 1
    for: 1m
    labels:
      check: gpu_needs_reboot
      severity: critical
    annotations:
      description: '{{ range printf "nvidia_host_check_gpu{instance=%q,check=%q}" $labels.instance $labels.check | query
        }}GPU {{ .Labels.pci_bus_id }}. {{ end }}For the evidence, run `nvidia-gpu-exporter doctor` on the node. Repair:
        Reboot.'
      runbook: docs/runbook.md#gpu_needs_reboot
      summary: '{{ or $labels.node $labels.instance }}: An unresolved Xid or the driver says that the node must reboot'
  - alert: NvidiaHostGpuNeedsReplacement
    expr: nvidia_host_check_failed{check="gpu_needs_replacement"} == 1
    for: 1m
    labels:
      check: gpu_needs_replacement
      severity: critical
    annotations:
      description: '{{ range printf "nvidia_host_check_gpu{instance=%q,check=%q}" $labels.instance $labels.check | query
        }}GPU {{ .Labels.pci_bus_id }}. {{ end }}For the evidence, run `nvidia-gpu-exporter doctor` on the node. Repair:
        Quarantine the node, with the GPU''s serial and the evidence.'
      runbook: docs/runbook.md#gpu_needs_replacement
      summary: '{{ or $labels.node $labels.instance }}: A GPU has memory that is beyond repair, or its repairs have used
        up their attempts'
  - alert: NvidiaHostRdmaPortDown
    expr: nvidia_host_check_failed{check="rdma_port_down"} == 1
    for: 4m
    labels:
      check: rdma_port_down
      severity: critical
    annotations:
      description: 'For the evidence, run `nvidia-gpu-exporter doctor` on the node. Repair: A person has to check the
        cable, the transceivers and the switch port.'
      runbook: docs/runbook.md#rdma_port_down
      summary: '{{ or $labels.node $labels.instance }}: An InfiniBand or RoCE port that should be active is not{{ range
        query (printf `nvidia_host_device_failed{check=%q, instance=%q}` $labels.check $labels.instance) }} [{{ .Labels.device
        }}{{ with .Labels.gpu }}, GPU {{ . }}{{ end }}]{{ end }}'
  - alert: NvidiaHostRdmaNicMissing
    expr: nvidia_host_check_failed{check="rdma_nic_missing"} == 1
    for: 5m
    labels:
      check: rdma_nic_missing
      severity: critical
    annotations:
      description: 'For the evidence, run `nvidia-gpu-exporter doctor` on the node. Repair: A person has to power the
        node off and on, and then reseat or replace the NIC.'
      runbook: docs/runbook.md#rdma_nic_missing
      summary: '{{ or $labels.node $labels.instance }}: An RDMA adapter has left the PCI bus, or has no driver{{ range
        query (printf `nvidia_host_device_failed{check=%q, instance=%q}` $labels.check $labels.instance) }} [{{ .Labels.device
        }}{{ with .Labels.gpu }}, GPU {{ . }}{{ end }}]{{ end }}'
  - alert: NvidiaHostRdmaNicFailed
    expr: nvidia_host_check_failed{check="rdma_nic_failed"} == 1
    for: 5m
    labels:
      check: rdma_nic_failed
      severity: critical
    annotations:
      description: 'For the evidence, run `nvidia-gpu-exporter doctor` on the node. Repair: A person has to power the
        node off and on.'
      runbook: docs/runbook.md#rdma_nic_failed
      summary: '{{ or $labels.node $labels.instance }}: An RDMA adapter''s firmware has failed, and has not recovered{{
        range query (printf `nvidia_host_device_failed{check=%q, instance=%q}` $labels.check $labels.instance) }} [{{
        .Labels.device }}{{ with .Labels.gpu }}, GPU {{ . }}{{ end }}]{{ end }}'
  - alert: NvidiaHostRoceGidMissing
    expr: nvidia_host_check_failed{check="roce_gid_missing"} == 1
    for: 10m
    labels:
      check: roce_gid_missing
      severity: critical
    annotations:
      description: 'For the evidence, run `nvidia-gpu-exporter doctor` on the node. Repair: A person has to give the interface
        its address again.'
      runbook: docs/runbook.md#roce_gid_missing
      summary: '{{ or $labels.node $labels.instance }}: A RoCE port lacks the GID that its traffic needs{{ range query
        (printf `nvidia_host_device_failed{check=%q, instance=%q}` $labels.check $labels.instance) }} [{{ .Labels.device
        }}{{ with .Labels.gpu }}, GPU {{ . }}{{ end }}]{{ end }}'
  - alert: NvidiaHostPcieFatalErrors
    expr: nvidia_host_check_failed{check="pcie_fatal_errors"} == 1
    for: 2m
    labels:
      check: pcie_fatal_errors
      severity: critical
    annotations:
      description: '{{ range printf "nvidia_host_check_gpu{instance=%q,check=%q}" $labels.instance $labels.check | query
        }}GPU {{ .Labels.pci_bus_id }}. {{ end }}For the evidence, run `nvidia-gpu-exporter doctor` on the node. Repair:
        A person has to reseat the card and its riser.'
      runbook: docs/runbook.md#pcie_fatal_errors
      summary: '{{ or $labels.node $labels.instance }}: A GPU, a NIC or a bridge above one has had a fatal PCIe error{{
        range query (printf `nvidia_host_device_failed{check=%q, instance=%q}` $labels.check $labels.instance) }} [{{
        .Labels.device }}{{ with .Labels.gpu }}, GPU {{ . }}{{ end }}]{{ end }}'
  - alert: NvidiaHostMemoryErrors
    expr: nvidia_host_check_failed{check="memory_errors"} == 1
    for: 1m
    labels:
      check: memory_errors
      severity: critical
    annotations:
      description: 'For the evidence, run `nvidia-gpu-exporter doctor` on the node. Repair: A person has to replace the
        DIMM.'
      runbook: docs/runbook.md#memory_errors
      summary: '{{ or $labels.node $labels.instance }}: The host''s memory has had an uncorrected error{{ range query
        (printf `nvidia_host_device_failed{check=%q, instance=%q}` $labels.check $labels.instance) }} [{{ .Labels.device
        }}{{ with .Labels.gpu }}, GPU {{ . }}{{ end }}]{{ end }}'
  - alert: NvidiaHostMachineCheck
    expr: nvidia_host_check_failed{check="machine_check"} == 1
    for: 1m
    labels:
      check: machine_check
      severity: critical
    annotations:
      description: 'For the evidence, run `nvidia-gpu-exporter doctor` on the node. Repair: A person has to find the part
        in the BMC''s event log.'
      runbook: docs/runbook.md#machine_check
      summary: '{{ or $labels.node $labels.instance }}: A CPU has raised a machine check for an uncorrected error{{ range
        query (printf `nvidia_host_device_failed{check=%q, instance=%q}` $labels.check $labels.instance) }} [{{ .Labels.device
        }}{{ with .Labels.gpu }}, GPU {{ . }}{{ end }}]{{ end }}'
  - alert: NvidiaHostNvmeDead
    expr: nvidia_host_check_failed{check="nvme_dead"} == 1
    for: 2m
    labels:
      check: nvme_dead
      severity: critical
    annotations:
      description: 'For the evidence, run `nvidia-gpu-exporter doctor` on the node. Repair: A person has to power the
        node off and on, or replace the drive.'
      runbook: docs/runbook.md#nvme_dead
      summary: '{{ or $labels.node $labels.instance }}: The kernel has given up on an NVMe drive{{ range query (printf
        `nvidia_host_device_failed{check=%q, instance=%q}` $labels.check $labels.instance) }} [{{ .Labels.device }}{{
        with .Labels.gpu }}, GPU {{ . }}{{ end }}]{{ end }}'
  - alert: NvidiaHostFilesystemReadOnly
    expr: nvidia_host_check_failed{check="filesystem_read_only"} == 1
    for: 2m
    labels:
      check: filesystem_read_only
      severity: critical
    annotations:
      description: 'For the evidence, run `nvidia-gpu-exporter doctor` on the node. Repair: A person has to check the
        disk, and repair the file system.'
      runbook: docs/runbook.md#filesystem_read_only
      summary: '{{ or $labels.node $labels.instance }}: A local file system has stopped taking writes after an error{{
        range query (printf `nvidia_host_device_failed{check=%q, instance=%q}` $labels.check $labels.instance) }} [{{
        .Labels.device }}{{ with .Labels.gpu }}, GPU {{ . }}{{ end }}]{{ end }}'
  - alert: NvidiaGpuExporterCollectionFailing
    expr: nvidia_smi_last_collect_success == 0
    for: 10m
    labels:
      severity: warning
    annotations:
      description: At least one GPU, or the whole driver, does not answer. Run `nvidia-gpu-exporter doctor` on the node,
        and read the exporter's log.
      runbook: docs/alerts.md#nvidiagpuexportercollectionfailing
      summary: GPU metrics cannot be collected on {{ or $labels.node $labels.instance }}
  - alert: NvidiaGpuExporterCollectionStale
    expr: time() - nvidia_smi_last_collect_success_timestamp_seconds > 300
    labels:
      severity: warning
    annotations:
      description: The driver may hang. Run `nvidia-gpu-exporter doctor` on the node. If it finds nothing, compare the
        clocks of the node and of Prometheus.
      runbook: docs/alerts.md#nvidiagpuexportercollectionstale
      summary: No complete GPU reading from {{ or $labels.node $labels.instance }} for {{ $value | humanizeDuration }}
  - alert: NvidiaGpuMemoryBeyondRepair
    expr: nvidia_smi_gpu_fault{fault=~"sram_threshold|memory_unrepairable"} == 1
    labels:
      severity: critical
    annotations:
      description: No reset fixes this. Take the GPU out of service, run nvidia-bug-report.sh and ask for a replacement.
      runbook: docs/alerts.md#nvidiagpumemorybeyondrepair
      summary: GPU {{ $labels.pci_bus_id }} on {{ or $labels.node $labels.instance }} has {{ if eq $labels.fault "sram_threshold"
        }}too many SRAM errors{{ else }}memory that it cannot repair{{ end }}
  - alert: NvidiaGpuLost
    expr: nvidia_smi_gpu_up == 0
    for: 2m
    labels:
      severity: critical
    annotations:
      description: It fell off the bus, hangs or needs a reset. Drain the node and run `nvidia-gpu-exporter doctor` on
        the node. If the GPU stays away after one reboot, power-cycle the machine.
      runbook: docs/alerts.md#nvidiagpulost
      summary: GPU {{ or $labels.pci_bus_id $labels.uuid }} on {{ or $labels.node $labels.instance }} does not answer
  - alert: NvidiaGpuRecoveryActionNeeded
    expr: nvidia_smi_gpu_recovery_action > 0
    labels:
      severity: critical
    annotations:
      description: Drain the node, then {{ if or (eq $value 2.0) (eq $value 7.0) }}reboot it{{ else if or (eq $value 1.0)
        (eq $value 4.0) (eq $value 6.0) }}reset the GPU{{ else }}run `nvidia-smi -q` on the node and do what it shows
        under "GPU Recovery Action"{{ end }} (recovery action {{ $value }}).
      runbook: docs/alerts.md#nvidiagpurecoveryactionneeded
      summary: The driver asks for the recovery of GPU {{ $labels.uuid }} on {{ or $labels.node $labels.instance }}
  - alert: NvidiaGpuXidCritical
    expr: |-
      (
        time() - nvidia_host_xid_last_timestamp_seconds{xid=~"48|62|64|74|79|95|119|120"} < 600
          and on (instance, pci_bus_id, xid) ALERTS{alertname="NvidiaGpuXidCritical"}
      ) or on (uuid, xid) (
        time() - nvidia_smi_xid_last_timestamp_seconds{xid=~"48|62|64|74|79|95|119|120"} < 600
          unless on (node, xid) ALERTS{alertname="NvidiaGpuXidCritical", node!="", uuid=""}
      ) or (
        time() - nvidia_host_xid_last_timestamp_seconds{xid=~"48|62|64|74|79|95|119|120"} < 600
          unless on (uuid, xid) time() - nvidia_smi_xid_last_timestamp_seconds < 600
          unless on (node, uuid, xid) time() - max by (node, xid) (nvidia_smi_xid_last_timestamp_seconds{node!=""}) < 600
      )
    labels:
      severity: critical
    annotations:
      description: Drain the node, then run `nvidia-gpu-exporter doctor` on the node to see whether to reset the GPU or
        to reboot. This alert ends after 10 minutes, fixed or not.
      runbook: docs/alerts.md#nvidiagpuxidcritical
      summary: Xid {{ $labels.xid }} on GPU {{ or $labels.uuid $labels.pci_bus_id }} of {{ or $labels.node $labels.instance
        }}
  - alert: NvidiaGpuXidWarning
    expr: |-
      (
        time() - nvidia_host_xid_last_timestamp_seconds{xid=~"94"} < 600
          and on (instance, pci_bus_id, xid) ALERTS{alertname="NvidiaGpuXidWarning"}
      ) or on (uuid, xid) (
        time() - nvidia_smi_xid_last_timestamp_seconds{xid=~"94"} < 600
          unless on (node, xid) ALERTS{alertname="NvidiaGpuXidWarning", node!="", uuid=""}
      ) or (
        time() - nvidia_host_xid_last_timestamp_seconds{xid=~"94"} < 600
          unless on (uuid, xid) time() - nvidia_smi_xid_last_timestamp_seconds < 600
          unless on (node, uuid, xid) time() - max by (node, xid) (nvidia_smi_xid_last_timestamp_seconds{node!=""}) < 600
      )
    labels:
      severity: warning
    annotations:
      description: Restart the application that ran on this GPU. The others can go on.
      runbook: docs/alerts.md#nvidiagpuxidwarning
      summary: Xid {{ $labels.xid }} on GPU {{ or $labels.uuid $labels.pci_bus_id }} of {{ or $labels.node $labels.instance
        }}
  - alert: NvidiaHostKernelFault
    expr: time() - nvidia_host_kernel_fault_last_timestamp_seconds{fault=~"rm_init_failed|reset_required"} < 600
    labels:
      severity: warning
    annotations:
      description: A GPU did not start, or wants a reset, without an Xid. Run `nvidia-gpu-exporter doctor` on the node.
      runbook: docs/alerts.md#nvidiahostkernelfault
      summary: The driver logged {{ $labels.fault }} on {{ or $labels.node $labels.instance }}
  - alert: NvidiaGpuUncorrectableEccErrors
    expr: nvidia_smi_ecc_errors_uncorrected_volatile_total > 0
    labels:
      severity: critical
    annotations:
      description: Results computed on it may be wrong. Drain the node and reset the GPU, which retires the bad memory.
      runbook: docs/alerts.md#nvidiagpuuncorrectableeccerrors
      summary: GPU {{ $labels.uuid }} on {{ or $labels.node $labels.instance }} has {{ $value }} uncorrectable memory
        errors
  - alert: NvidiaGpuRowRemapFailure
    expr: nvidia_smi_remapped_rows_failure == 1
    labels:
      severity: critical
    annotations:
      description: No reset fixes this. Take the GPU out of service, run nvidia-bug-report.sh and ask for a replacement.
      runbook: docs/alerts.md#nvidiagpurowremapfailure
      summary: GPU {{ $labels.uuid }} on {{ or $labels.node $labels.instance }} could not remap a bad memory row
  - alert: NvidiaGpuRowRemapPending
    expr: nvidia_smi_remapped_rows_pending == 1
    labels:
      severity: warning
    annotations:
      description: Let its jobs finish, then reset the GPU.
      runbook: docs/alerts.md#nvidiagpurowremappending
      summary: GPU {{ $labels.uuid }} on {{ or $labels.node $labels.instance }} has a memory row waiting to be remapped
  - alert: NvidiaGpuRetiredPagesPending
    expr: nvidia_smi_retired_pages_pending == 1
    labels:
      severity: warning
    annotations:
      description: Let its jobs finish, then reset the GPU. If it cannot be reset, reboot the node.
      runbook: docs/alerts.md#nvidiagpuretiredpagespending
      summary: GPU {{ $labels.uuid }} on {{ or $labels.node $labels.instance }} has a memory page waiting to be retired
  - alert: NvidiaGpuFabricUnhealthy
    expr: |-
      nvidia_smi_fabric_state == 1
        or nvidia_smi_fabric_state == 2
        or nvidia_smi_fabric_status != 0
        or nvidia_smi_fabric_health_summary == 2
        or nvidia_smi_fabric_health_route_unhealthy == 1
        or nvidia_smi_fabric_health_incorrect_configuration > 0
    for: 10m
    labels:
      severity: critical
    annotations:
      description: CUDA may refuse to start there, with error 802. Run `nvidia-gpu-exporter doctor` on the node, and read
        Fabric Manager's log.
      runbook: docs/alerts.md#nvidiagpufabricunhealthy
      summary: The NVLink fabric of GPU {{ $labels.uuid }} on {{ or $labels.node $labels.instance }} is not healthy
  - alert: NvidiaSwitchFatalError
    expr: time() - nvidia_host_sxid_last_timestamp_seconds{fatal="true"} < 600
    labels:
      severity: critical
    annotations:
      description: Jobs that use NVLink there fail or hang. Drain and reboot the node. This alert ends after 10 minutes,
        fixed or not.
      runbook: docs/alerts.md#nvidiaswitchfatalerror
      summary: Fatal SXid {{ $labels.sxid }} on NVSwitch {{ $labels.pci_bus_id }} of {{ or $labels.node $labels.instance
        }}
  - alert: NvidiaFleetRdmaPortsDown
    expr: |-
      count by (namespace, cluster) (
        nvidia_host_check_failed{check="rdma_port_down"} == 1
          unless nvidia_host_check_failed{check="rdma_port_down"} offset 1d == 1
      ) >= 4 and on (namespace, cluster) (
        count by (namespace, cluster) (
          nvidia_host_check_failed{check="rdma_port_down"} == 1
            and nvidia_host_check_failed{check="rdma_port_down"} offset 10m == 0
        ) >= 4
        or ALERTS{alertname="NvidiaFleetRdmaPortsDown", alertstate="firing"}
      )
    for: 2m
    labels:
      severity: critical
    annotations:
      description: Check the switch that they share, and the subnet manager. Do not reboot the nodes. The metric nvidia_host_device_failed{check="rdma_port_down"}
        lists the ports.
      runbook: docs/alerts.md#nvidiafleetrdmaportsdown
      summary: '{{ $value }} nodes have lost an RDMA port together'
  - alert: NvidiaGpuNodeUnhealthy
    expr: |-
      group by (node, namespace, cluster) (
        present_over_time(ALERTS{alertname=~"Nvidia(Gpu|Host|Switch).+", alertname!~"NvidiaGpuNode(Unhealthy|Degraded)", node!="", severity="critical", alertstate="firing"}[10m])
        unless (
          present_over_time(ALERTS{alertname=~"NvidiaHostRdmaPortDown"}[10m])
            and on (namespace, cluster) present_over_time(ALERTS{alertname="NvidiaFleetRdmaPortsDown", alertstate="firing"}[15m])
        )
      ) or group by (node, namespace, cluster) (
        ALERTS{alertname=~"Nvidia(Gpu|Host|Switch).+", alertname!~"NvidiaGpuNode(Unhealthy|Degraded)", node!="", severity="critical", alertstate="pending"}
          and ALERTS{alertname=~"Nvidia(Gpu|Host|Switch).+", alertname!~"NvidiaGpuNode(Unhealthy|Degraded)", alertstate="pending"} offset 3m
          and on (node) ALERTS{alertname=~"NvidiaGpuExporterCollectionFailing|NvidiaGpuExporterCollectionStale|NvidiaGpuXidWarning|NvidiaHostKernelFault|NvidiaGpuRowRemapPending|NvidiaGpuRetiredPagesPending", alertstate="firing"}
        unless (
          present_over_time(ALERTS{alertname=~"NvidiaHostRdmaPortDown"}[10m])
            and on (namespace, cluster) present_over_time(ALERTS{alertname="NvidiaFleetRdmaPortsDown", alertstate="firing"}[15m])
        )
      ) or group by (node, namespace, cluster) (
        ALERTS{alertname="NvidiaGpuNodeUnhealthy", alertstate="firing"}
          and on (node) present_over_time(nvidia_remediator_repair_phase_start_timestamp_seconds{held="true"}[5m])
      )
    labels:
      severity: critical
    annotations:
      description: |-
        {{ $active := " " }}
        {{- range query (printf `group by (alertname) (ALERTS{node=%q, alertname=~"Nvidia(Gpu|Host|Switch).+", alertname!~"NvidiaGpuNode(Unhealthy|Degraded)"})` $labels.node) }}
        {{- $active = print $active .Labels.alertname " " }}{{ end }}
        {{- if eq $active " " }}No alert is left on this node. This one ends when the node has stayed well.
        {{- else if match " NvidiaGpuMemoryBeyondRepair " $active }}Take the GPU out of service, run nvidia-bug-report.sh and ask for a replacement.
        {{- else if match " NvidiaGpuRowRemapFailure " $active }}A GPU could not remap a bad memory row, and no reset fixes that. Drain the node and have the GPU replaced.
        {{- else if match " NvidiaHostGpuNeedsReplacement " $active }}A GPU has memory that is beyond repair, or its repairs have used up their attempts. Quarantine the node, with the GPU's serial and the evidence.
        {{- else if match " NvidiaHostDriverFilesMissing " $active }}libcuda.so.1, libnvidia-ml.so.1 or the running kernel's module is gone. Reinstall the same version.
        {{- else if match " NvidiaHostDriverUnsupported " $active }}The driver's branch or module flavour cannot drive these GPUs. Install a driver that can.
        {{- else if match " NvidiaHostDriverVersionMismatch " $active }}The loaded module and the libraries differ, so no new CUDA process can start. Reload or reboot if the module on disk matches the libraries; else reinstall first.
        {{- else if match " NvidiaHostGpuMissing " $active }}Fewer GPUs work than the bus shows, or than are expected. Reboot once, unless the cause would outlast that; then it is a person's job.
        {{- else if match " NvidiaHostGpuNeedsReboot " $active }}An unresolved Xid or the driver says that the node must reboot. Reboot.
        {{- else if match " NvidiaHostNouveauBound " $active }}One of the kernel's own drivers holds a GPU: nouveau, nova or nvidiafb. Blacklist it, rebuild the initramfs and reboot.
        {{- else if match " NvidiaHostDriverNotLoaded " $active }}A supported GPU is on the bus, and its driver is not loaded. Load the module; else build it; else install the driver.
        {{- else if match " NvidiaHostGpuNeedsReset " $active }}An unresolved Xid, bad memory or the driver says that a GPU must be reset. Reset the GPU; if that fails, reboot. After a reset by hand, run `nvidia-gpu-remediator ack` on the node.
        {{- else if match " NvidiaHostFabricManagerMismatch " $active }}Fabric Manager's version differs from the driver's. Install it at the driver's exact version, and start it.
        {{- else if match " NvidiaHostFabricManagerMissing " $active }}An NVSwitch board has no Fabric Manager, or an HGX B200 or B300 no nvlsm. Install it at the driver's exact version, and start it.
        {{- else if match " NvidiaHostOperatorStuck " $active }}The GPU Operator does not get past its driver, toolkit, CUDA or plugin validation. On Kubernetes, restart the pod that is stuck, once, unless its log shows that this would not help.
        {{- else if match " NvidiaHostToolkitMissing " $active }}The node has a container runtime, but no NVIDIA container toolkit. Install the toolkit.
        {{- else if match " NvidiaHostFabricManagerDown " $active }}Fabric Manager is installed, but not running. Start it.
        {{- else if match " NvidiaHostFabricNotReady " $active }}A GPU's fabric is not both Completed and Success. Restart Fabric Manager once; then it is a person's job.
        {{- else if match " NvidiaHostContainerdRuntimeMissing " $active }}containerd has no usable nvidia handler, or will have none after its next restart. Add the handler without losing a setting, and restart containerd.
        {{- else if match " NvidiaHostContainerdTemplateBare " $active }}K3s or RKE2 has, or still runs on, a two-line template in place of its containerd config. Remove the template, and restart once.
        {{- else if match " NvidiaHostCrioRuntimeMissing " $active }}CRI-O cannot start on its config, or has no usable nvidia handler, OCI hook or CDI spec. Add or correct the handler in a drop-in, and restart CRI-O.
        {{- else if match " NvidiaHostDevicePluginUnregistered " $active }}The device plugin runs on this node, but offers the kubelet no GPU, or withholds one that no check faults. On Kubernetes, restart it once, and only if every GPU check passes.
        {{- else if match " NvidiaHostDockerConfigBroken " $active }}Docker cannot start on its config, or lacks a usable nvidia runtime where one is needed. Add or correct the nvidia runtime without losing a setting, and reload Docker.
        {{- else if match " NvidiaHostContainerdDown " $active }}The containerd that should run this node's pods is stopped, or does not serve CRI. Restart the service, unless it was stopped on purpose or its config is at fault.
        {{- else if match " NvidiaHostCrioDown " $active }}CRI-O is enabled, but is not running or not ready. Restart it, unless it was stopped on purpose.
        {{- else if match " NvidiaHostDockerDown " $active }}Docker is enabled, but is not running. Start it, unless it was stopped on purpose.
        {{- else if match " NvidiaHostCdiStale " $active }}The CDI spec no longer matches the node, cannot be parsed, conflicts with another, or is needed and missing. Regenerate it, through its owner if it has one.
        {{- else if match " NvidiaHostDeviceNodesMissing " $active }}nvidia-uvm or CUDA's device nodes are missing, and their first use cannot create them. Create them, and add a udev rule that does so at each boot.
        {{- else if match " NvidiaHostFilesystemReadOnly " $active }}A local file system has stopped taking writes after an error. The command below says what to do.
        {{- else if match " NvidiaHostMachineCheck " $active }}A CPU has raised a machine check for an uncorrected error. The command below says what to do.
        {{- else if match " NvidiaHostMemoryErrors " $active }}The host's memory has had an uncorrected error. The command below says what to do.
        {{- else if match " NvidiaHostMigWithoutInstances " $active }}A GPU is in MIG mode and has no instances, so nothing can run on it. Apply nvidia-mig-manager's layout, if the node has one.
        {{- else if match " NvidiaHostNvmeDead " $active }}The kernel has given up on an NVMe drive. The command below says what to do.
        {{- else if match " NvidiaHostOciHookBroken " $active }}NVIDIA's OCI hook for Podman or CRI-O is invalid, names a program that is gone, or conflicts with CDI. Remove it where containers can do without it, and correct it otherwise.
        {{- else if match " NvidiaHostPcieFatalErrors " $active }}A GPU, a NIC or a bridge above one has had a fatal PCIe error. The command below says what to do.
        {{- else if match " NvidiaHostPodmanCdiUnusable " $active }}Podman has no CDI spec that it can read. Generate a spec that this Podman reads, where it looks for one.
        {{- else if match " NvidiaHostRdmaNicFailed " $active }}An RDMA adapter's firmware has failed, and has not recovered. The command below says what to do.
        {{- else if match " NvidiaHostRdmaNicMissing " $active }}An RDMA adapter has left the PCI bus, or has no driver. The command below says what to do.
        {{- else if match " NvidiaHostRdmaPortDown " $active }}An InfiniBand or RoCE port that should be active is not. The command below says what to do.
        {{- else if match " NvidiaHostRoceGidMissing " $active }}A RoCE port lacks the GID that its traffic needs. The command below says what to do.
        {{- else if match " NvidiaHostToolkitConfigBroken " $active }}The container toolkit's config.toml cannot be loaded, or has a setting that keeps containers from their GPUs. Correct the setting, where its right value is certain.
        {{- else if match " NvidiaHostVgpuUnlicensed " $active }}A vGPU has no licence, or its licence daemon does not run. Enable and start nvidia-gridd. The licence itself is a person's job.
        {{- else if match " NvidiaSwitchFatalError " $active }}An NVSwitch logged a fatal error. Drain the node and reboot it.
        {{- else if match " NvidiaGpuLost " $active }}A GPU does not answer. Drain the node, then reset the GPU or reboot, as the command below advises.
        {{- else if match " NvidiaGpuRecoveryActionNeeded " $active }}The driver asks for a GPU's recovery. Drain the node, then run `nvidia-smi -q` on the node and do what it shows under "GPU Recovery Action".
        {{- else if match " NvidiaGpuUncorrectableEccErrors " $active }}A GPU has uncorrectable memory errors, so its results may be wrong. Drain the node and reset the GPU.
        {{- else if match " NvidiaGpuXidCritical " $active }}A GPU logged a critical Xid. Drain the node, then reset the GPU or reboot, as the command below advises.
        {{- else if match " NvidiaGpuFabricUnhealthy " $active }}A GPU has not joined its NVLink fabric. Read Fabric Manager's log, and do what the command below advises.
        {{- else }}Follow the runbook of the alerts below.{{ end }}
        {{- /* A Prometheus template: the alerts, GPUs and pods that a node's summary stands for. */ -}}
        {{- $node := printf "node=%q" $labels.node }}
        {{- $alerts := printf `ALERTS{%s, alertname=~"Nvidia(Gpu|Host|Switch).+", alertname!~"NvidiaGpuNode(Unhealthy|Degraded)", severity=~"critical|warning"}` $node }}
        {{- with query (printf "group by (alertname, xid) (%s)" $alerts) | sortByLabel "alertname" }}
        Alerts: {{ range $n, $alert := . }}{{ if $n }}, {{ end }}{{ .Labels.alertname }}{{ with .Labels.xid }} (Xid {{ . }}){{ end }}{{ end }}
        {{- end }}
        {{- $gpus := printf `group by (uuid) (ALERTS{%s, alertname=~"Nvidia(Gpu|Host|Switch).+", alertname!~"NvidiaGpuNode(Unhealthy|Degraded)", severity=~"critical|warning", uuid!=""})` $node }}
        {{- $held := printf "last_over_time(nvidia_smi_gpu_allocation_info{%s}[10m])" $node }}
        {{- $where := "on the node's GPUs" }}
        {{- with query $gpus | sortByLabel "uuid" }}
        {{- $held = printf "%s and on (uuid) %s" $held $gpus }}
        {{- $where = "on them" }}
        GPUs: {{ range $n, $gpu := . }}{{ if $n }}, {{ end }}{{ .Labels.uuid }}{{ end }}
        {{- end }}
        {{- $pods := "" }}
        {{- range query (printf "group by (namespace, pod) (%s)" $held) | sortByLabel "pod" }}
        {{- $pods = printf "%s, %s/%s" $pods .Labels.namespace .Labels.pod }}
        {{- end }}
        {{- /* Without pod attribution, kube-state-metrics knows which pods have asked for a GPU there. */}}
        {{- if not (query (printf "last_over_time(nvidia_smi_gpu_allocations_last_collect_success{%s}[10m])" $node)) }}
        {{- $where = "on the node's GPUs" }}
        {{- range query (printf `group by (namespace, pod) (kube_pod_container_resource_requests{%s, resource=~"nvidia_com_.+"})` $node) | sortByLabel "pod" }}
        {{- if query (printf `max_over_time(kube_pod_status_phase{namespace=%q, pod=%q, phase="Running"}[10m]) == 1` .Labels.namespace .Labels.pod) }}
        {{- $pods = printf "%s, %s/%s" $pods .Labels.namespace .Labels.pod }}
        {{- end }}
        {{- end }}
        {{- end }}
        {{- with $pods }}
        Pods {{ $where }}: {{ slice . 2 }}
        {{- end }}
        For the evidence, run `nvidia-gpu-exporter doctor` on the node.
      runbook: docs/alerts.md#nvidiagpunodeunhealthy
      summary: GPU node {{ or $labels.node $labels.instance }} is unhealthy
  - alert: NvidiaGpuNodeDegraded
    expr: |-
      (
        group by (node, namespace, cluster) (ALERTS{alertname=~"NvidiaGpuExporterCollectionFailing|NvidiaGpuExporterCollectionStale|NvidiaGpuXidWarning|NvidiaHostKernelFault|NvidiaGpuRowRemapPending|NvidiaGpuRetiredPagesPending", node!="", severity="warning", alertstate="firing"})
        or group by (node, namespace, cluster) (
          ALERTS{alertname="NvidiaGpuNodeDegraded", alertstate="firing"}
            and on (node) present_over_time(nvidia_remediator_repair_phase_start_timestamp_seconds{held="true"}[5m])
        )
      ) unless on (node, namespace, cluster) ALERTS{alertname="NvidiaGpuNodeUnhealthy", alertstate="firing"}
    labels:
      severity: warning
    annotations:
      description: |-
        {{ $active := " " }}
        {{- range query (printf `group by (alertname) (ALERTS{node=%q, alertname=~"Nvidia(Gpu|Host|Switch).+", alertname!~"NvidiaGpuNode(Unhealthy|Degraded)"})` $labels.node) }}
        {{- $active = print $active .Labels.alertname " " }}{{ end }}
        {{- if eq $active " " }}No alert is left on this node. This one ends when the node has stayed well.
        {{- else if match " NvidiaHostKernelFault " $active }}A GPU did not start, or wants a reset, without an Xid. Do what the command below advises.
        {{- else if match " NvidiaGpuRetiredPagesPending " $active }}A memory page waits to be retired. Let the GPU's jobs finish, then reset it; if that fails, reboot.
        {{- else if match " NvidiaGpuRowRemapPending " $active }}A memory row waits to be remapped. Let the GPU's jobs finish, then reset it.
        {{- else if match " NvidiaGpuXidWarning " $active }}An error has hit one application. Restart it; the others can go on.
        {{- else if match " NvidiaGpuExporterCollectionFailing " $active }}A GPU, or the whole driver, does not answer. Find the cause with the command below.
        {{- else if match " NvidiaGpuExporterCollectionStale " $active }}The GPUs have not been read for a while, so the driver may hang. Find the cause with the command below.
        {{- else }}Follow the runbook of the alerts below.{{ end }}
        {{- /* A Prometheus template: the alerts, GPUs and pods that a node's summary stands for. */ -}}
        {{- $node := printf "node=%q" $labels.node }}
        {{- $alerts := printf `ALERTS{%s, alertname=~"Nvidia(Gpu|Host|Switch).+", alertname!~"NvidiaGpuNode(Unhealthy|Degraded)", severity=~"critical|warning"}` $node }}
        {{- with query (printf "group by (alertname, xid) (%s)" $alerts) | sortByLabel "alertname" }}
        Alerts: {{ range $n, $alert := . }}{{ if $n }}, {{ end }}{{ .Labels.alertname }}{{ with .Labels.xid }} (Xid {{ . }}){{ end }}{{ end }}
        {{- end }}
        {{- $gpus := printf `group by (uuid) (ALERTS{%s, alertname=~"Nvidia(Gpu|Host|Switch).+", alertname!~"NvidiaGpuNode(Unhealthy|Degraded)", severity=~"critical|warning", uuid!=""})` $node }}
        {{- $held := printf "last_over_time(nvidia_smi_gpu_allocation_info{%s}[10m])" $node }}
        {{- $where := "on the node's GPUs" }}
        {{- with query $gpus | sortByLabel "uuid" }}
        {{- $held = printf "%s and on (uuid) %s" $held $gpus }}
        {{- $where = "on them" }}
        GPUs: {{ range $n, $gpu := . }}{{ if $n }}, {{ end }}{{ .Labels.uuid }}{{ end }}
        {{- end }}
        {{- $pods := "" }}
        {{- range query (printf "group by (namespace, pod) (%s)" $held) | sortByLabel "pod" }}
        {{- $pods = printf "%s, %s/%s" $pods .Labels.namespace .Labels.pod }}
        {{- end }}
        {{- /* Without pod attribution, kube-state-metrics knows which pods have asked for a GPU there. */}}
        {{- if not (query (printf "last_over_time(nvidia_smi_gpu_allocations_last_collect_success{%s}[10m])" $node)) }}
        {{- $where = "on the node's GPUs" }}
        {{- range query (printf `group by (namespace, pod) (kube_pod_container_resource_requests{%s, resource=~"nvidia_com_.+"})` $node) | sortByLabel "pod" }}
        {{- if query (printf `max_over_time(kube_pod_status_phase{namespace=%q, pod=%q, phase="Running"}[10m]) == 1` .Labels.namespace .Labels.pod) }}
        {{- $pods = printf "%s, %s/%s" $pods .Labels.namespace .Labels.pod }}
        {{- end }}
        {{- end }}
        {{- end }}
        {{- with $pods }}
        Pods {{ $where }}: {{ slice . 2 }}
        {{- end }}
        For the evidence, run `nvidia-gpu-exporter doctor` on the node.
      runbook: docs/alerts.md#nvidiagpunodedegraded
      summary: GPU node {{ or $labels.node $labels.instance }} is degraded
- name: nvidia-gpu-host
  rules:
  - alert: NvidiaHostDriverNotExpected
    expr: nvidia_host_check_failed{check="driver_not_expected"} == 1
    for: 60m
    labels:
      check: driver_not_expected
      severity: warning
    annotations:
      description: 'For the evidence, run `nvidia-gpu-exporter doctor` on the node. Repair: Install that version.'
      runbook: docs/runbook.md#driver_not_expected
      summary: '{{ or $labels.node $labels.instance }}: The driver''s version differs from --expect.driver'
  - alert: NvidiaHostNextBootWithoutDriver
    expr: nvidia_host_check_failed{check="next_boot_without_driver"} == 1
    for: 30m
    labels:
      check: next_boot_without_driver
      severity: warning
    annotations:
      description: 'For the evidence, run `nvidia-gpu-exporter doctor` on the node. Repair: Build the module with DKMS,
        install Ubuntu''s signed one, or rebuild a stale initramfs.'
      runbook: docs/runbook.md#next_boot_without_driver
      summary: '{{ or $labels.node $labels.instance }}: The kernel that boots next has no fitting module, or its module
        would not work'
  - alert: NvidiaHostPackagesBroken
    expr: nvidia_host_check_failed{check="packages_broken"} == 1
    for: 30m
    labels:
      check: packages_broken
      severity: warning
    annotations:
      description: 'For the evidence, run `nvidia-gpu-exporter doctor` on the node. Repair: None. It blocks every repair
        that installs a package.'
      runbook: docs/runbook.md#packages_broken
      summary: '{{ or $labels.node $labels.instance }}: dpkg has half-installed packages, or was interrupted'
  - alert: NvidiaHostModuleNotLoaded
    expr: nvidia_host_check_failed{check="module_not_loaded"} == 1
    for: 10m
    labels:
      check: module_not_loaded
      severity: warning
    annotations:
      description: 'For the evidence, run `nvidia-gpu-exporter doctor` on the node. Repair: Load it, unless the kernel
        has already refused it.'
      runbook: docs/runbook.md#module_not_loaded
      summary: '{{ or $labels.node $labels.instance }}: A GPUDirect module, such as nvidia-peermem, is configured to load
        at boot and is not loaded'
  - alert: NvidiaHostToolkitVersionMismatch
    expr: nvidia_host_check_failed{check="toolkit_version_mismatch"} == 1
    for: 30m
    labels:
      check: toolkit_version_mismatch
      severity: warning
    annotations:
      description: 'For the evidence, run `nvidia-gpu-exporter doctor` on the node. Repair: Bring them to one version.'
      runbook: docs/runbook.md#toolkit_version_mismatch
      summary: '{{ or $labels.node $labels.instance }}: The container toolkit''s packages have different versions'
  - alert: NvidiaHostToolkitNotExpected
    expr: nvidia_host_check_failed{check="toolkit_not_expected"} == 1
    for: 60m
    labels:
      check: toolkit_not_expected
      severity: warning
    annotations:
      description: 'For the evidence, run `nvidia-gpu-exporter doctor` on the node. Repair: Install that version.'
      runbook: docs/runbook.md#toolkit_not_expected
      summary: '{{ or $labels.node $labels.instance }}: The container toolkit''s version differs from --expect.toolkit'
  - alert: NvidiaHostDevCharLinksMissing
    expr: nvidia_host_check_failed{check="dev_char_links_missing"} == 1
    for: 30m
    labels:
      check: dev_char_links_missing
      severity: warning
    annotations:
      description: 'For the evidence, run `nvidia-gpu-exporter doctor` on the node. Repair: Create the links in /dev/char,
        and a udev rule that keeps them.'
      runbook: docs/runbook.md#dev_char_links_missing
      summary: '{{ or $labels.node $labels.instance }}: A systemd daemon-reload would cut running containers off their
        GPUs'
  - alert: NvidiaHostContainerdRestartPending
    expr: nvidia_host_check_failed{check="containerd_restart_pending"} == 1
    for: 30m
    labels:
      check: containerd_restart_pending
      severity: warning
    annotations:
      description: 'For the evidence, run `nvidia-gpu-exporter doctor` on the node. Repair: Restart the service.'
      runbook: docs/runbook.md#containerd_restart_pending
      summary: '{{ or $labels.node $labels.instance }}: The NVIDIA runtime''s config changed after containerd started'
  - alert: NvidiaHostDockerRestartPending
    expr: nvidia_host_check_failed{check="docker_restart_pending"} == 1
    for: 30m
    labels:
      check: docker_restart_pending
      severity: warning
    annotations:
      description: 'For the evidence, run `nvidia-gpu-exporter doctor` on the node. Repair: Reload Docker where that is
        enough, and restart it otherwise.'
      runbook: docs/runbook.md#docker_restart_pending
      summary: '{{ or $labels.node $labels.instance }}: The running Docker has not taken up the container toolkit, or
        a change to the NVIDIA runtime''s config'
  - alert: NvidiaHostCrioRestartPending
    expr: nvidia_host_check_failed{check="crio_restart_pending"} == 1
    for: 30m
    labels:
      check: crio_restart_pending
      severity: warning
    annotations:
      description: 'For the evidence, run `nvidia-gpu-exporter doctor` on the node. Repair: Restart the service.'
      runbook: docs/runbook.md#crio_restart_pending
      summary: '{{ or $labels.node $labels.instance }}: The running CRI-O has not taken up a change to the NVIDIA runtime''s
        config'
  - alert: NvidiaHostGpuNeedsInspection
    expr: nvidia_host_check_failed{check="gpu_needs_inspection"} == 1
    for: 5m
    labels:
      check: gpu_needs_inspection
      severity: warning
    annotations:
      description: '{{ range printf "nvidia_host_check_gpu{instance=%q,check=%q}" $labels.instance $labels.check | query
        }}GPU {{ .Labels.pci_bus_id }}. {{ end }}For the evidence, run `nvidia-gpu-exporter doctor` on the node. Repair:
        A person checks the part that the driver names.'
      runbook: docs/runbook.md#gpu_needs_inspection
      summary: '{{ or $labels.node $labels.instance }}: The driver reports a fault that needs a person, such as a loose
        power cable'
  - alert: NvidiaHostRdmaPortSlow
    expr: nvidia_host_check_failed{check="rdma_port_slow"} == 1
    for: 10m
    labels:
      check: rdma_port_slow
      severity: warning
    annotations:
      description: 'For the evidence, run `nvidia-gpu-exporter doctor` on the node. Repair: A person has to check the
        cable, the transceivers and the switch port.'
      runbook: docs/runbook.md#rdma_port_slow
      summary: '{{ or $labels.node $labels.instance }}: An RDMA port runs slower than its peers, or than it did before{{
        range query (printf `nvidia_host_device_failed{check=%q, instance=%q}` $labels.check $labels.instance) }} [{{
        .Labels.device }}{{ with .Labels.gpu }}, GPU {{ . }}{{ end }}]{{ end }}'
  - alert: NvidiaHostRdmaPortFlapping
    expr: nvidia_host_check_failed{check="rdma_port_flapping"} == 1
    for: 5m
    labels:
      check: rdma_port_flapping
      severity: warning
    annotations:
      description: 'For the evidence, run `nvidia-gpu-exporter doctor` on the node. Repair: A person has to check the
        cable, the transceivers and the switch port.'
      runbook: docs/runbook.md#rdma_port_flapping
      summary: '{{ or $labels.node $labels.instance }}: An RDMA port keeps losing its link{{ range query (printf `nvidia_host_device_failed{check=%q,
        instance=%q}` $labels.check $labels.instance) }} [{{ .Labels.device }}{{ with .Labels.gpu }}, GPU {{ . }}{{ end
        }}]{{ end }}'
  - alert: NvidiaHostRdmaLinkErrors
    expr: nvidia_host_check_failed{check="rdma_link_errors"} == 1
    for: 5m
    labels:
      check: rdma_link_errors
      severity: warning
    annotations:
      description: 'For the evidence, run `nvidia-gpu-exporter doctor` on the node. Repair: A person has to check the
        cable, the transceivers and the switch port.'
      runbook: docs/runbook.md#rdma_link_errors
      summary: '{{ or $labels.node $labels.instance }}: An RDMA port''s error counters rise fast{{ range query (printf
        `nvidia_host_device_failed{check=%q, instance=%q}` $labels.check $labels.instance) }} [{{ .Labels.device }}{{
        with .Labels.gpu }}, GPU {{ . }}{{ end }}]{{ end }}'
  - alert: NvidiaHostPcieLinkDegraded
    expr: nvidia_host_check_failed{check="pcie_link_degraded"} == 1
    for: 10m
    labels:
      check: pcie_link_degraded
      severity: warning
    annotations:
      description: '{{ range printf "nvidia_host_check_gpu{instance=%q,check=%q}" $labels.instance $labels.check | query
        }}GPU {{ .Labels.pci_bus_id }}. {{ end }}For the evidence, run `nvidia-gpu-exporter doctor` on the node. Repair:
        A person has to reseat the card and its riser.'
      runbook: docs/runbook.md#pcie_link_degraded
      summary: '{{ or $labels.node $labels.instance }}: A PCIe link to a GPU or a NIC has trained narrower or slower than
        it should{{ range query (printf `nvidia_host_device_failed{check=%q, instance=%q}` $labels.check $labels.instance)
        }} [{{ .Labels.device }}{{ with .Labels.gpu }}, GPU {{ . }}{{ end }}]{{ end }}'
  - alert: NvidiaHostPcieCorrectedErrors
    expr: nvidia_host_check_failed{check="pcie_corrected_errors"} == 1
    for: 15m
    labels:
      check: pcie_corrected_errors
      severity: warning
    annotations:
      description: '{{ range printf "nvidia_host_check_gpu{instance=%q,check=%q}" $labels.instance $labels.check | query
        }}GPU {{ .Labels.pci_bus_id }}. {{ end }}For the evidence, run `nvidia-gpu-exporter doctor` on the node. Repair:
        A person has to reseat the card and its riser.'
      runbook: docs/runbook.md#pcie_corrected_errors
      summary: '{{ or $labels.node $labels.instance }}: A PCIe link to a GPU or a NIC corrects many errors{{ range query
        (printf `nvidia_host_device_failed{check=%q, instance=%q}` $labels.check $labels.instance) }} [{{ .Labels.device
        }}{{ with .Labels.gpu }}, GPU {{ . }}{{ end }}]{{ end }}'
  - alert: NvidiaHostPeermemNotLoaded
    expr: nvidia_host_check_failed{check="peermem_not_loaded"} == 1
    for: 15m
    labels:
      check: peermem_not_loaded
      severity: warning
    annotations:
      description: '{{ range printf "nvidia_host_check_gpu{instance=%q,check=%q}" $labels.instance $labels.check | query
        }}GPU {{ .Labels.pci_bus_id }}. {{ end }}For the evidence, run `nvidia-gpu-exporter doctor` on the node. Repair:
        A person has to load it, or change to the open kernel modules.'
      runbook: docs/runbook.md#peermem_not_loaded
      summary: '{{ or $labels.node $labels.instance }}: GPUDirect RDMA needs nvidia-peermem on this node, and it is not
        loaded{{ range query (printf `nvidia_host_device_failed{check=%q, instance=%q}` $labels.check $labels.instance)
        }} [{{ .Labels.device }}{{ with .Labels.gpu }}, GPU {{ . }}{{ end }}]{{ end }}'
  - alert: NvidiaHostPcieAcsEnabled
    expr: nvidia_host_check_failed{check="pcie_acs_enabled"} == 1
    for: 15m
    labels:
      check: pcie_acs_enabled
      severity: warning
    annotations:
      description: '{{ range printf "nvidia_host_check_gpu{instance=%q,check=%q}" $labels.instance $labels.check | query
        }}GPU {{ .Labels.pci_bus_id }}. {{ end }}For the evidence, run `nvidia-gpu-exporter doctor` on the node. Repair:
        A person has to decide, since ACS also isolates devices.'
      runbook: docs/runbook.md#pcie_acs_enabled
      summary: '{{ or $labels.node $labels.instance }}: ACS on a PCIe switch sends GPUDirect traffic through the CPU{{
        range query (printf `nvidia_host_device_failed{check=%q, instance=%q}` $labels.check $labels.instance) }} [{{
        .Labels.device }}{{ with .Labels.gpu }}, GPU {{ . }}{{ end }}]{{ end }}'
  - alert: NvidiaHostKernelLockup
    expr: nvidia_host_check_failed{check="kernel_lockup"} == 1
    for: 1m
    labels:
      check: kernel_lockup
      severity: warning
    annotations:
      description: 'For the evidence, run `nvidia-gpu-exporter doctor` on the node. Repair: A person has to read the stack
        trace in the kernel''s log.'
      runbook: docs/runbook.md#kernel_lockup
      summary: '{{ or $labels.node $labels.instance }}: A CPU has locked up in the kernel within the past hour{{ range
        query (printf `nvidia_host_device_failed{check=%q, instance=%q}` $labels.check $labels.instance) }} [{{ .Labels.device
        }}{{ with .Labels.gpu }}, GPU {{ . }}{{ end }}]{{ end }}'
  - alert: NvidiaHostKernelOops
    expr: nvidia_host_check_failed{check="kernel_oops"} == 1
    for: 1m
    labels:
      check: kernel_oops
      severity: warning
    annotations:
      description: 'For the evidence, run `nvidia-gpu-exporter doctor` on the node. Repair: A person has to save the kernel''s
        log, and reboot the node.'
      runbook: docs/runbook.md#kernel_oops
      summary: '{{ or $labels.node $labels.instance }}: The kernel has had an oops since the boot{{ range query (printf
        `nvidia_host_device_failed{check=%q, instance=%q}` $labels.check $labels.instance) }} [{{ .Labels.device }}{{
        with .Labels.gpu }}, GPU {{ . }}{{ end }}]{{ end }}'
  - alert: NvidiaHostFanFailed
    expr: nvidia_host_check_failed{check="fan_failed"} == 1
    for: 5m
    labels:
      check: fan_failed
      severity: warning
    annotations:
      description: 'For the evidence, run `nvidia-gpu-exporter doctor` on the node. Repair: A person has to replace the
        fan.'
      runbook: docs/runbook.md#fan_failed
      summary: '{{ or $labels.node $labels.instance }}: The BMC reports a failed fan{{ range query (printf `nvidia_host_device_failed{check=%q,
        instance=%q}` $labels.check $labels.instance) }} [{{ .Labels.device }}{{ with .Labels.gpu }}, GPU {{ . }}{{ end
        }}]{{ end }}'
  - alert: NvidiaHostPowerSupplyFailed
    expr: nvidia_host_check_failed{check="power_supply_failed"} == 1
    for: 5m
    labels:
      check: power_supply_failed
      severity: warning
    annotations:
      description: 'For the evidence, run `nvidia-gpu-exporter doctor` on the node. Repair: A person has to check its
        cord and feed, or replace it.'
      runbook: docs/runbook.md#power_supply_failed
      summary: '{{ or $labels.node $labels.instance }}: The BMC reports a power supply that has failed or lost its input{{
        range query (printf `nvidia_host_device_failed{check=%q, instance=%q}` $labels.check $labels.instance) }} [{{
        .Labels.device }}{{ with .Labels.gpu }}, GPU {{ . }}{{ end }}]{{ end }}'
- name: nvidia-gpu-exporter
  rules:
  - alert: NvidiaGpuExporterCollectionSlow
    expr: nvidia_smi_last_collect_duration_seconds > 5
    for: 10m
    labels:
      severity: warning
    annotations:
      description: Start nvidia-persistenced if it is not running. If it is, look for Xid 119, since a slow driver often
        hangs next.
      runbook: docs/alerts.md#nvidiagpuexportercollectionslow
      summary: A GPU reading takes {{ $value | humanizeDuration }} on {{ or $labels.node $labels.instance }}
  - alert: NvidiaGpuMetricsMissing
    expr: |-
      nvidia_host_gpus > 0
        unless on (node) nvidia_smi_gpu_info{node!=""}
        unless on (instance) nvidia_smi_gpu_info
    for: 15m
    labels:
      severity: warning
    annotations:
      description: No device alert can fire for this node. Fix any check that fails on it. If none does, see whether the
        gpu pod runs there, with the NVIDIA runtime.
      runbook: docs/alerts.md#nvidiagpumetricsmissing
      summary: '{{ or $labels.node $labels.instance }} has {{ $value }} GPUs on its bus, but serves no GPU metrics'
  - alert: NvidiaHostExporterDown
    expr: |-
      up == 0 and on (job, instance) (
        present_over_time(nvidia_host_kernel_log_readable[1h]) or present_over_time(nvidia_host_kernel_log_readable[1d:2m])
      )
    for: 15m
    labels:
      severity: warning
    annotations:
      description: Its alerts have resolved, which proves nothing. See whether the node is up, then read the exporter's
        log.
      runbook: docs/alerts.md#nvidiahostexporterdown
      summary: The host exporter on {{ or $labels.node $labels.instance }} does not answer
  - alert: NvidiaHostKernelLogUnreadable
    expr: nvidia_host_kernel_log_readable == 0 unless on (job, instance) nvidia_host_gpus == 0
    for: 15m
    labels:
      severity: warning
    annotations:
      description: Xids go unseen there. Run the exporter as root or with CAP_SYSLOG; its log gives the reason.
      runbook: docs/alerts.md#nvidiahostkernellogunreadable
      summary: The kernel log cannot be read on {{ or $labels.node $labels.instance }}
  - alert: NvidiaHostCheckUnknown
    expr: count without (check) (nvidia_host_check_unknown == 1)
    for: 1h
    labels:
      severity: warning
    annotations:
      description: A fault there would go unseen. Run `nvidia-gpu-exporter doctor` on the node, which says what it cannot
        read.
      runbook: docs/alerts.md#nvidiahostcheckunknown
      summary: '{{ $value }} checks have no verdict on {{ or $labels.node $labels.instance }}'
  - alert: NvidiaHostCheckWarning
    expr: max without (check) (label_replace(nvidia_host_check_warning == 1, "warning", "$1", "check", "(.*)"))
    for: 1h
    labels:
      severity: info
    annotations:
      description: GPU work is not affected yet. For the evidence and the fix, run `nvidia-gpu-exporter doctor` on the
        node.
      runbook: docs/alerts.md#nvidiahostcheckwarning
      summary: '{{ or $labels.node $labels.instance }}: {{ $labels.warning }} passes with a warning'
- name: nvidia-gpu-fleet
  rules:
  - alert: NvidiaFleetVersionSpread
    expr: |-
      count by (component) (
        group by (component, version) (nvidia_host_component_info{component=~"module_loaded|toolkit"})
      ) > 1
    for: 24h
    labels:
      severity: warning
    annotations:
      description: A rollout has stalled, or some nodes upgrade themselves. The fleet dashboard names them. If the spread
        is meant, raise host.rules.versionSpread.maxVersions.
      runbook: docs/alerts.md#nvidiafleetversionspread
      summary: The fleet runs {{ $value }} versions of the {{ if eq $labels.component "toolkit" }}container toolkit{{
        else }}driver{{ end }}
- name: nvidia-gpu-hardware
  rules:
  - alert: NvidiaGpuInforomCorrupt
    expr: nvidia_smi_gpu_fault{fault="inforom_corrupt"} == 1
    for: 15m
    labels:
      severity: warning
    annotations:
      description: The GPU may forget which of its memory is bad. Power-cycle the node when it is idle. If the InfoROM
        stays corrupt, ask the vendor to replace the GPU.
      runbook: docs/alerts.md#nvidiagpuinforomcorrupt
      summary: The InfoROM of GPU {{ $labels.pci_bus_id }} on {{ or $labels.node $labels.instance }} is corrupt
  - alert: NvidiaGpuNvlinkMissing
    expr: nvidia_smi_gpu_fault{fault="nvlink_missing"} == 1 unless on (uuid) ALERTS{alertname="NvidiaGpuNvlinkDown"}
    for: 10m
    labels:
      severity: warning
    annotations:
      description: Jobs that span GPUs run slower or fail. Drain the node and reset its GPUs. If the link stays down,
        ask the vendor.
      runbook: docs/alerts.md#nvidiagpunvlinkmissing
      summary: GPU {{ $labels.pci_bus_id }} on {{ or $labels.node $labels.instance }} has fewer NVLinks up than it should
  - alert: NvidiaGpuNvlinkErrors
    expr: |-
      group without (type) (
        nvidia_smi_nvlink_errors_total{type=~"replay|recovery|link_recovery"}
          > nvidia_smi_nvlink_errors_total{type=~"replay|recovery|link_recovery"} offset 6m
        or (
          nvidia_smi_nvlink_errors_total{type=~"crc|symbol"} - nvidia_smi_nvlink_errors_total{type=~"crc|symbol"} offset 6m
        ) / 360 > 100
      )
    for: 15m
    labels:
      severity: warning
    annotations:
      description: The link is slower for it, and may fail. Drain the node when you can, and reset its GPUs. If the errors
        come back, reseat the GPU or its bridge.
      runbook: docs/alerts.md#nvidiagpunvlinkerrors
      summary: '{{ with $labels.link }}NVLink {{ . }}{{ else }}An NVLink{{ end }} of GPU {{ $labels.uuid }} on {{ or $labels.node
        $labels.instance }} keeps making errors'
  - alert: NvidiaGpuPcieReplays
    expr: |-
      60 * rate(nvidia_smi_pcie_replays_total[5m])
        > ceil(0.06 * 2 ^ clamp_min(nvidia_smi_pcie_link_gen_max, 3) * nvidia_smi_pcie_link_width_max)
    for: 15m
    labels:
      severity: warning
    annotations:
      description: Its link is poor, and the GPU may fall off the bus. Drain the node, and reseat the GPU and its riser.
      runbook: docs/alerts.md#nvidiagpupciereplays
      summary: GPU {{ $labels.uuid }} on {{ or $labels.node $labels.instance }} resends {{ printf "%.0f" $value }} PCIe
        packets a minute
  - alert: NvidiaGpuHardwareSlowdown
    expr: |-
      count_over_time(nvidia_smi_gpu_fault{fault="hardware_slowdown"}[10m])
        / ignoring (fault) group_left count_over_time(nvidia_smi_gpu_up[10m]) >= 0.6
    for: 5m
    labels:
      severity: warning
    annotations:
      description: The GPU blames neither heat nor the power brake. Check the power supplies and the GPU's cables, then
        the cooling.
      runbook: docs/alerts.md#nvidiagpuhardwareslowdown
      summary: The hardware of GPU {{ $labels.pci_bus_id }} on {{ or $labels.node $labels.instance }} slows it down
  - alert: NvidiaGpuThermalMarginLow
    expr: |-
      count_over_time(nvidia_smi_gpu_fault{fault="thermal_margin"}[10m])
        / ignoring (fault) group_left count_over_time(nvidia_smi_gpu_up[10m]) >= 0.6
      unless on (uuid) present_over_time(
        ALERTS{alertname="NvidiaGpuThermalSlowdown", alertstate="firing"}[15m]
      )
    for: 8m
    labels:
      severity: warning
    annotations:
      description: It runs at or above its highest operating temperature. Check the fans, the airflow and its heat sink.
      runbook: docs/alerts.md#nvidiagputhermalmarginlow
      summary: GPU {{ $labels.pci_bus_id }} on {{ or $labels.node $labels.instance }} has no thermal margin left
  - alert: NvidiaGpuSlowerThanSiblings
    expr: |-
      count_over_time(nvidia_smi_gpu_fault{fault="slower"}[15m])
        / ignoring (fault) group_left count_over_time(nvidia_smi_gpu_up[15m]) >= 0.6
      unless on (uuid) present_over_time(
        ALERTS{alertname=~"NvidiaGpu(ThermalSlowdown|ThermalMarginLow|HardwareSlowdown|PowerBrake)", alertstate="firing"}[15m]
      ) unless on (uuid) ALERTS{alertname="NvidiaGpuHotterThanSiblings"}
    for: 15m
    labels:
      severity: warning
    annotations:
      description: A job that spans the GPUs waits for the slowest. The GPU's dashboard shows why its clock is lowered.
        If it shows no reason, look for a clock that was locked with `nvidia-smi -lgc`.
      runbook: docs/alerts.md#nvidiagpuslowerthansiblings
      summary: GPU {{ $labels.pci_bus_id }} on {{ or $labels.node $labels.instance }} runs much slower than its siblings
  - alert: NvidiaGpuHotterThanSiblings
    expr: |-
      count_over_time(nvidia_smi_gpu_fault{fault="hotter"}[15m])
        / ignoring (fault) group_left count_over_time(nvidia_smi_gpu_up[15m]) >= 0.6
      unless on (uuid) present_over_time(
        ALERTS{alertname=~"NvidiaGpu(ThermalSlowdown|ThermalMarginLow)", alertstate="firing"}[15m]
      )
    for: 30m
    labels:
      severity: warning
    annotations:
      description: It draws no more power than they do. Check its heat sink or cold plate, and the fans in front of it.
      runbook: docs/alerts.md#nvidiagpuhotterthansiblings
      summary: GPU {{ $labels.pci_bus_id }} on {{ or $labels.node $labels.instance }} runs much hotter than its siblings
  - alert: NvidiaGpuSettingsDiffer
    expr: nvidia_smi_gpu_fault{fault=~"vbios_differs|ecc_mode_differs|power_limit_differs"} == 1
    for: 1h
    labels:
      severity: warning
    annotations:
      description: This often follows the exchange of a GPU. Unless it is meant, align it with the others.
      runbook: docs/alerts.md#nvidiagpusettingsdiffer
      summary: GPU {{ $labels.pci_bus_id }} on {{ or $labels.node $labels.instance }} has another {{ if eq $labels.fault
        "vbios_differs" }}VBIOS{{ else if eq $labels.fault "ecc_mode_differs" }}ECC mode{{ else }}power limit{{ end }}
        than its siblings
- name: nvidia-gpu-health
  rules:
  - alert: NvidiaGpuThermalSlowdown
    expr: |-
      nvidia_smi_clocks_event_reasons_hw_thermal_slowdown == 1
        or nvidia_smi_clocks_throttle_reasons_hw_thermal_slowdown == 1
    for: 5m
    labels:
      severity: warning
    annotations:
      description: Check the fans, the airflow and the inlet temperature. Move work off the node until it has cooled.
      runbook: docs/alerts.md#nvidiagputhermalslowdown
      summary: GPU {{ $labels.uuid }} on {{ or $labels.node $labels.instance }} is so hot that its hardware slows it down
  - alert: NvidiaGpuPowerBrake
    expr: |-
      nvidia_smi_clocks_event_reasons_hw_power_brake_slowdown == 1
        or nvidia_smi_clocks_throttle_reasons_hw_power_brake_slowdown == 1
    for: 5m
    labels:
      severity: warning
    annotations:
      description: Check the power supplies, their feeds and the GPU's cables. The BMC's event log often names the part.
      runbook: docs/alerts.md#nvidiagpupowerbrake
      summary: The machine holds the power brake on GPU {{ $labels.uuid }} of {{ or $labels.node $labels.instance }}
- name: nvidia-gpu-guard
  rules:
  - alert: NvidiaRemediatorGuardRepairFailed
    expr: nvidia_guard_last_repair_failed == 1
    labels:
      severity: warning
    annotations:
      description: On the node, `journalctl --unit=nvidia-gpu-guard` shows the step that failed.
      runbook: docs/alerts.md#nvidiaremediatorguardrepairfailed
      summary: The guard's repair of {{ or $labels.node $labels.instance }} has failed
  - alert: NvidiaRemediatorGuardRefused
    expr: nvidia_guard_decision_start_timestamp_seconds{decision="refuse", reason!~"NoRepair|DryRun|FenceOnly"}
    for: 10m
    labels:
      severity: warning
    annotations:
      description: On the node, `journalctl --unit=nvidia-gpu-guard` says why, and what to do.
      runbook: docs/alerts.md#nvidiaremediatorguardrefused
      summary: The guard will not repair {{ or $labels.node $labels.instance }} ({{ $labels.reason }})
  - alert: NvidiaRemediatorGuardStuck
    expr: nvidia_guard_decision_start_timestamp_seconds{decision=~"repair|wait", reason!~"Jobs|Window|Cordoned"}
    for: 2h
    labels:
      severity: warning
    annotations:
      description: On the node, `journalctl --unit=nvidia-gpu-guard` says what it waits for.
      runbook: docs/alerts.md#nvidiaremediatorguardstuck
      summary: The guard's repair of {{ or $labels.node $labels.instance }} is stuck{{ with $labels.reason }} ({{ . }}){{
        end }}
  - alert: NvidiaRemediatorGuardWaiting
    expr: |-
      time() - max without (decision, reason) (
        nvidia_guard_decision_start_timestamp_seconds{decision="wait", reason=~"Jobs|Window|Cordoned"}
      ) > 86400
    labels:
      severity: warning
    annotations:
      description: On the node, `journalctl --unit=nvidia-gpu-guard` says what it waits for.
      runbook: docs/alerts.md#nvidiaremediatorguardwaiting
      summary: The guard has waited {{ $value | humanizeDuration }} to repair {{ or $labels.node $labels.instance }}
- name: nvidia-gpu-links
  rules:
  - alert: NvidiaGpuNvlinkDown
    expr: |-
      nvidia_smi_nvlink_up == 0 and on (uuid, link) (
        nvidia_smi_nvlink_up offset 1m == 1
          or max_over_time(nvidia_smi_nvlink_up[30m:5m]) == 1
          or present_over_time(ALERTS{alertname="NvidiaGpuNvlinkDown"}[6h])
      ) unless on (uuid) nvidia_smi_mig_mode_current == 1
      or (
        nvidia_smi_nvlinks_up < on (uuid) group_left () max by (uuid) (max_over_time(nvidia_smi_nvlinks_up[2h:1m]))
          or nvidia_smi_nvlinks_up < on (uuid) group_left () max by (uuid) (max_over_time(nvidia_smi_nvlinks_up[7d:2h]))
      ) unless on (uuid) nvidia_smi_mig_mode_current == 1
    for: 5m
    labels:
      severity: warning
    annotations:
      description: Jobs that span GPUs run slower or fail. Drain the node and reset the GPU.
      runbook: docs/alerts.md#nvidiagpunvlinkdown
      summary: '{{ with $labels.link }}NVLink {{ . }}{{ else }}An NVLink{{ end }} of GPU {{ $labels.uuid }} on {{ or $labels.node
        $labels.instance }} went down'
  - alert: NvidiaGpuPcieLinkNarrow
    expr: |-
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
    for: 15m
    labels:
      severity: warning
    annotations:
      description: Transfers to it are slower than they should be. Drain the node, and reseat the GPU and its riser.
      runbook: docs/alerts.md#nvidiagpupcielinknarrow
      summary: GPU {{ $labels.uuid }} on {{ or $labels.node $labels.instance }} works on only {{ $value }} PCIe lanes
- name: nvidia-gpu-reliability
  interval: 1m
  rules:
  - record: node:nvidia_gpus_seen:count
    expr: |
      max by (cluster, node) (
        nvidia_host_gpus{node!=""} > 0
        or count by (cluster, node) (group by (cluster, node, uuid) (nvidia_smi_gpu_up{node!=""}))
      )
  - record: node:nvidia_gpus_expected:count
    expr: |
      max by (cluster, node) (
        label_replace(max_over_time(node:nvidia_gpus_seen:count[1h]), "span", "hour", "", "")
        or max_over_time(node:nvidia_gpus_seen:count[7d:1h])
      )
      and on (cluster, node) up
  - record: node:nvidia_gpus_withheld:count
    expr: |
      topk by (cluster, node) (1, group by (cluster, node, state, cause) (label_replace(
        label_replace(
          nvidia_remediator_repair_phase_start_timestamp_seconds{phase="Failed", held="true"}, "state", "held", "", ""
        )
        or on (cluster, node) label_replace(
          nvidia_remediator_repair_phase_start_timestamp_seconds{phase=~"Draining|Repairing|Verifying"},
          "state", "repair", "", ""
        )
        or on (cluster, node) label_replace(
          nvidia_remediator_node_fence{state=~"Fenced|Cordoned"}, "state", "fenced", "", ""
        ),
        "cause", "$1", "checks", "(.*)"
      )))
      * on (cluster, node) group_left () node:nvidia_gpus_expected:count
  - record: node:nvidia_gpus_available:count
    expr: |
      (
        sum by (cluster, node) (max by (cluster, node, uuid) (nvidia_smi_gpu_up{node!=""}))
        unless on (cluster, node) node:nvidia_gpus_withheld:count
      )
      or on (cluster, node) 0 * node:nvidia_gpus_expected:count
  - record: node:nvidia_gpus_unavailable:count
    expr: |
      node:nvidia_gpus_withheld:count
      or (
        label_replace(label_replace(
          count by (cluster, node) (max by (cluster, node, uuid) (nvidia_smi_gpu_up{node!=""}) == 0),
          "state", "lost", "", ""), "cause", "not_answering", "", "")
        or label_replace(label_replace(
          (
            node:nvidia_gpus_expected:count
              - on (cluster, node) count by (cluster, node) (group by (cluster, node, uuid) (nvidia_smi_gpu_up))
            or on (cluster, node) 1 * node:nvidia_gpus_expected:count
          ) > 0,
          "state", "absent", "", ""), "cause", "not_reported", "", "")
      ) unless on (cluster, node) node:nvidia_gpus_withheld:count
  - record: node:nvidia_gpu_outage_duration:seconds
    expr: |
      (time() - node:nvidia_gpu_outage_start:timestamp_seconds > 150)
      and on (cluster, node) (node:nvidia_gpus_available:count >= on (cluster, node) node:nvidia_gpus_expected:count)
  - record: node:nvidia_gpu_outage_start:timestamp_seconds
    expr: |
      (
        1 * node:nvidia_gpu_outage_start:timestamp_seconds
        or on (cluster, node) time() + 0 * node:nvidia_gpus_expected:count
      )
      and on (cluster, node) (node:nvidia_gpus_available:count < on (cluster, node) node:nvidia_gpus_expected:count)
