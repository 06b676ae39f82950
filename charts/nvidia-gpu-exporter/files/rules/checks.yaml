# Generated from exporter/checks/catalogue.py by `make generate`. See docs/alerts.md.
name: nvidia-gpu-host
rules:
- alert: NvidiaHostDriverNotLoaded
  values: host.rules.checks.driver_not_loaded
  defaults:
    for: 10m
    severity: critical
  expr: nvidia_host_check_failed{check="driver_not_loaded"} == 1
  labels:
    check: driver_not_loaded
  summary: '${node}: A supported GPU is on the bus, and its driver is not loaded'
  description: 'For the evidence, run ${doctor}. Repair: Load the module; else build it; else install the driver.'
  priority: 74
  action: A supported GPU is on the bus, and its driver is not loaded. Load the module; else build it; else install the
    driver.
  runbook: runbook.md#driver_not_loaded
- alert: NvidiaHostDriverVersionMismatch
  values: host.rules.checks.driver_version_mismatch
  defaults:
    for: 5m
    severity: critical
  expr: nvidia_host_check_failed{check="driver_version_mismatch"} == 1
  labels:
    check: driver_version_mismatch
  summary: '${node}: The loaded module and the libraries differ, so no new CUDA process can start'
  description: 'For the evidence, run ${doctor}. Repair: Reload or reboot if the module on disk matches the libraries;
    else reinstall first.'
  priority: 75
  action: The loaded module and the libraries differ, so no new CUDA process can start. Reload or reboot if the module
    on disk matches the libraries; else reinstall first.
  runbook: runbook.md#driver_version_mismatch
- alert: NvidiaHostDriverFilesMissing
  values: host.rules.checks.driver_files_missing
  defaults:
    for: 5m
    severity: critical
  expr: nvidia_host_check_failed{check="driver_files_missing"} == 1
  labels:
    check: driver_files_missing
  summary: '${node}: libcuda.so.1, libnvidia-ml.so.1 or the running kernel''s module is gone'
  description: 'For the evidence, run ${doctor}. Repair: Reinstall the same version.'
  priority: 75
  action: libcuda.so.1, libnvidia-ml.so.1 or the running kernel's module is gone. Reinstall the same version.
  runbook: runbook.md#driver_files_missing
- alert: NvidiaHostDriverUnsupported
  values: host.rules.checks.driver_unsupported
  defaults:
    for: 10m
    severity: critical
  expr: nvidia_host_check_failed{check="driver_unsupported"} == 1
  labels:
    check: driver_unsupported
  summary: '${node}: The driver''s branch or module flavour cannot drive these GPUs'
  description: 'For the evidence, run ${doctor}. Repair: Install a driver that can.'
  priority: 75
  action: The driver's branch or module flavour cannot drive these GPUs. Install a driver that can.
  runbook: runbook.md#driver_unsupported
- alert: NvidiaHostDriverNotExpected
  values: host.rules.checks.driver_not_expected
  defaults:
    for: 60m
    severity: warning
  expr: nvidia_host_check_failed{check="driver_not_expected"} == 1
  labels:
    check: driver_not_expected
  summary: '${node}: The driver''s version differs from --expect.driver'
  description: 'For the evidence, run ${doctor}. Repair: Install that version.'
  priority: 75
  action: The driver's version differs from --expect.driver. Install that version.
  runbook: runbook.md#driver_not_expected
- alert: NvidiaHostNextBootWithoutDriver
  values: host.rules.checks.next_boot_without_driver
  defaults:
    for: 30m
    severity: warning
  expr: nvidia_host_check_failed{check="next_boot_without_driver"} == 1
  labels:
    check: next_boot_without_driver
  summary: '${node}: The kernel that boots next has no fitting module, or its module would not work'
  description: 'For the evidence, run ${doctor}. Repair: Build the module with DKMS, install Ubuntu''s signed one, or
    rebuild a stale initramfs.'
  priority: 70
  action: The kernel that boots next has no fitting module, or its module would not work. Build the module with DKMS,
    install Ubuntu's signed one, or rebuild a stale initramfs.
  runbook: runbook.md#next_boot_without_driver
- alert: NvidiaHostNouveauBound
  values: host.rules.checks.nouveau_bound
  defaults:
    for: 10m
    severity: critical
  expr: nvidia_host_check_failed{check="nouveau_bound"} == 1
  labels:
    check: nouveau_bound
  summary: '${node}: One of the kernel''s own drivers holds a GPU: nouveau, nova or nvidiafb'
  description: 'For the evidence, run ${doctor}. Repair: Blacklist it, rebuild the initramfs and reboot.'
  priority: 75
  action: 'One of the kernel''s own drivers holds a GPU: nouveau, nova or nvidiafb. Blacklist it, rebuild the initramfs
    and reboot.'
  runbook: runbook.md#nouveau_bound
- alert: NvidiaHostPackagesBroken
  values: host.rules.checks.packages_broken
  defaults:
    for: 30m
    severity: warning
  expr: nvidia_host_check_failed{check="packages_broken"} == 1
  labels:
    check: packages_broken
  summary: '${node}: dpkg has half-installed packages, or was interrupted'
  description: 'For the evidence, run ${doctor}. Repair: None. It blocks every repair that installs a package.'
  priority: 60
  action: dpkg has half-installed packages, or was interrupted. The command below says what to do.
  runbook: runbook.md#packages_broken
- alert: NvidiaHostDeviceNodesMissing
  values: host.rules.checks.device_nodes_missing
  defaults:
    for: 10m
    severity: critical
  expr: nvidia_host_check_failed{check="device_nodes_missing"} == 1
  labels:
    check: device_nodes_missing
  summary: '${node}: nvidia-uvm or CUDA''s device nodes are missing, and their first use cannot create them'
  description: 'For the evidence, run ${doctor}. Repair: Create them, and add a udev rule that does so at each boot.'
  priority: 60
  action: nvidia-uvm or CUDA's device nodes are missing, and their first use cannot create them. Create them, and add
    a udev rule that does so at each boot.
  runbook: runbook.md#device_nodes_missing
- alert: NvidiaHostModuleNotLoaded
  values: host.rules.checks.module_not_loaded
  defaults:
    for: 10m
    severity: warning
  expr: nvidia_host_check_failed{check="module_not_loaded"} == 1
  labels:
    check: module_not_loaded
  summary: '${node}: A GPUDirect module, such as nvidia-peermem, is configured to load at boot and is not loaded'
  description: 'For the evidence, run ${doctor}. Repair: Load it, unless the kernel has already refused it.'
  priority: 60
  action: A GPUDirect module, such as nvidia-peermem, is configured to load at boot and is not loaded. Load it, unless
    the kernel has already refused it.
  runbook: runbook.md#module_not_loaded
- alert: NvidiaHostMigWithoutInstances
  values: host.rules.checks.mig_without_instances
  defaults:
    for: 15m
    severity: critical
  expr: nvidia_host_check_failed{check="mig_without_instances"} == 1
  labels:
    check: mig_without_instances
  summary: '${node}: A GPU is in MIG mode and has no instances, so nothing can run on it'
  description: 'For the evidence, run ${doctor}. Repair: Apply nvidia-mig-manager''s layout, if the node has one.'
  priority: 60
  action: A GPU is in MIG mode and has no instances, so nothing can run on it. Apply nvidia-mig-manager's layout, if the
    node has one.
  runbook: runbook.md#mig_without_instances
- alert: NvidiaHostVgpuUnlicensed
  values: host.rules.checks.vgpu_unlicensed
  defaults:
    for: 15m
    severity: critical
  expr: nvidia_host_check_failed{check="vgpu_unlicensed"} == 1
  labels:
    check: vgpu_unlicensed
  summary: '${node}: A vGPU has no licence, or its licence daemon does not run'
  description: 'For the evidence, run ${doctor}. Repair: Enable and start nvidia-gridd. The licence itself is a person''s
    job.'
  priority: 60
  action: A vGPU has no licence, or its licence daemon does not run. Enable and start nvidia-gridd. The licence itself
    is a person's job.
  runbook: runbook.md#vgpu_unlicensed
- alert: NvidiaHostToolkitMissing
  values: host.rules.checks.toolkit_missing
  defaults:
    for: 15m
    severity: critical
  expr: nvidia_host_check_failed{check="toolkit_missing"} == 1
  labels:
    check: toolkit_missing
  summary: '${node}: The node has a container runtime, but no NVIDIA container toolkit'
  description: 'For the evidence, run ${doctor}. Repair: Install the toolkit.'
  priority: 70
  action: The node has a container runtime, but no NVIDIA container toolkit. Install the toolkit.
  runbook: runbook.md#toolkit_missing
- alert: NvidiaHostToolkitVersionMismatch
  values: host.rules.checks.toolkit_version_mismatch
  defaults:
    for: 30m
    severity: warning
  expr: nvidia_host_check_failed{check="toolkit_version_mismatch"} == 1
  labels:
    check: toolkit_version_mismatch
  summary: '${node}: The container toolkit''s packages have different versions'
  description: 'For the evidence, run ${doctor}. Repair: Bring them to one version.'
  priority: 70
  action: The container toolkit's packages have different versions. Bring them to one version.
  runbook: runbook.md#toolkit_version_mismatch
- alert: NvidiaHostToolkitNotExpected
  values: host.rules.checks.toolkit_not_expected
  defaults:
    for: 60m
    severity: warning
  expr: nvidia_host_check_failed{check="toolkit_not_expected"} == 1
  labels:
    check: toolkit_not_expected
  summary: '${node}: The container toolkit''s version differs from --expect.toolkit'
  description: 'For the evidence, run ${doctor}. Repair: Install that version.'
  priority: 70
  action: The container toolkit's version differs from --expect.toolkit. Install that version.
  runbook: runbook.md#toolkit_not_expected
- alert: NvidiaHostToolkitConfigBroken
  values: host.rules.checks.toolkit_config_broken
  defaults:
    for: 15m
    severity: critical
  expr: nvidia_host_check_failed{check="toolkit_config_broken"} == 1
  labels:
    check: toolkit_config_broken
  summary: '${node}: The container toolkit''s config.toml cannot be loaded, or has a setting that keeps containers from
    their GPUs'
  description: 'For the evidence, run ${doctor}. Repair: Correct the setting, where its right value is certain.'
  priority: 60
  action: The container toolkit's config.toml cannot be loaded, or has a setting that keeps containers from their GPUs.
    Correct the setting, where its right value is certain.
  runbook: runbook.md#toolkit_config_broken
- alert: NvidiaHostCdiStale
  values: host.rules.checks.cdi_stale
  defaults:
    for: 5m
    severity: critical
  expr: nvidia_host_check_failed{check="cdi_stale"} == 1
  labels:
    check: cdi_stale
  summary: '${node}: The CDI spec no longer matches the node, cannot be parsed, conflicts with another, or is needed and
    missing'
  description: 'For the evidence, run ${doctor}. Repair: Regenerate it, through its owner if it has one.'
  priority: 60
  action: The CDI spec no longer matches the node, cannot be parsed, conflicts with another, or is needed and missing.
    Regenerate it, through its owner if it has one.
  runbook: runbook.md#cdi_stale
- alert: NvidiaHostDevCharLinksMissing
  values: host.rules.checks.dev_char_links_missing
  defaults:
    for: 30m
    severity: warning
  expr: nvidia_host_check_failed{check="dev_char_links_missing"} == 1
  labels:
    check: dev_char_links_missing
  summary: '${node}: A systemd daemon-reload would cut running containers off their GPUs'
  description: 'For the evidence, run ${doctor}. Repair: Create the links in /dev/char, and a udev rule that keeps them.'
  priority: 60
  action: A systemd daemon-reload would cut running containers off their GPUs. Create the links in /dev/char, and a udev
    rule that keeps them.
  runbook: runbook.md#dev_char_links_missing
- alert: NvidiaHostContainerdRuntimeMissing
  values: host.rules.checks.containerd_runtime_missing
  defaults:
    for: 10m
    severity: critical
  expr: nvidia_host_check_failed{check="containerd_runtime_missing"} == 1
  labels:
    check: containerd_runtime_missing
  summary: '${node}: containerd has no usable nvidia handler, or will have none after its next restart'
  description: 'For the evidence, run ${doctor}. Repair: Add the handler without losing a setting, and restart containerd.'
  priority: 65
  action: containerd has no usable nvidia handler, or will have none after its next restart. Add the handler without losing
    a setting, and restart containerd.
  runbook: runbook.md#containerd_runtime_missing
- alert: NvidiaHostContainerdTemplateBare
  values: host.rules.checks.containerd_template_bare
  defaults:
    for: 10m
    severity: critical
  expr: nvidia_host_check_failed{check="containerd_template_bare"} == 1
  labels:
    check: containerd_template_bare
  summary: '${node}: K3s or RKE2 has, or still runs on, a two-line template in place of its containerd config'
  description: 'For the evidence, run ${doctor}. Repair: Remove the template, and restart once.'
  priority: 65
  action: K3s or RKE2 has, or still runs on, a two-line template in place of its containerd config. Remove the template,
    and restart once.
  runbook: runbook.md#containerd_template_bare
- alert: NvidiaHostContainerdRestartPending
  values: host.rules.checks.containerd_restart_pending
  defaults:
    for: 30m
    severity: warning
  expr: nvidia_host_check_failed{check="containerd_restart_pending"} == 1
  labels:
    check: containerd_restart_pending
  summary: '${node}: The NVIDIA runtime''s config changed after containerd started'
  description: 'For the evidence, run ${doctor}. Repair: Restart the service.'
  priority: 65
  action: The NVIDIA runtime's config changed after containerd started. Restart the service.
  runbook: runbook.md#containerd_restart_pending
- alert: NvidiaHostContainerdDown
  values: host.rules.checks.containerd_down
  defaults:
    for: 10m
    severity: critical
  expr: nvidia_host_check_failed{check="containerd_down"} == 1
  labels:
    check: containerd_down
  summary: '${node}: The containerd that should run this node''s pods is stopped, or does not serve CRI'
  description: 'For the evidence, run ${doctor}. Repair: Restart the service, unless it was stopped on purpose or its
    config is at fault.'
  priority: 64
  action: The containerd that should run this node's pods is stopped, or does not serve CRI. Restart the service, unless
    it was stopped on purpose or its config is at fault.
  runbook: runbook.md#containerd_down
- alert: NvidiaHostDockerConfigBroken
  values: host.rules.checks.docker_config_broken
  defaults:
    for: 10m
    severity: critical
  expr: nvidia_host_check_failed{check="docker_config_broken"} == 1
  labels:
    check: docker_config_broken
  summary: '${node}: Docker cannot start on its config, or lacks a usable nvidia runtime where one is needed'
  description: 'For the evidence, run ${doctor}. Repair: Add or correct the nvidia runtime without losing a setting, and
    reload Docker.'
  priority: 65
  action: Docker cannot start on its config, or lacks a usable nvidia runtime where one is needed. Add or correct the
    nvidia runtime without losing a setting, and reload Docker.
  runbook: runbook.md#docker_config_broken
- alert: NvidiaHostDockerDown
  values: host.rules.checks.docker_down
  defaults:
    for: 10m
    severity: critical
  expr: nvidia_host_check_failed{check="docker_down"} == 1
  labels:
    check: docker_down
  summary: '${node}: Docker is enabled, but is not running'
  description: 'For the evidence, run ${doctor}. Repair: Start it, unless it was stopped on purpose.'
  priority: 64
  action: Docker is enabled, but is not running. Start it, unless it was stopped on purpose.
  runbook: runbook.md#docker_down
- alert: NvidiaHostDockerRestartPending
  values: host.rules.checks.docker_restart_pending
  defaults:
    for: 30m
    severity: warning
  expr: nvidia_host_check_failed{check="docker_restart_pending"} == 1
  labels:
    check: docker_restart_pending
  summary: '${node}: The running Docker has not taken up the container toolkit, or a change to the NVIDIA runtime''s config'
  description: 'For the evidence, run ${doctor}. Repair: Reload Docker where that is enough, and restart it otherwise.'
  priority: 64
  action: The running Docker has not taken up the container toolkit, or a change to the NVIDIA runtime's config. Reload
    Docker where that is enough, and restart it otherwise.
  runbook: runbook.md#docker_restart_pending
- alert: NvidiaHostPodmanCdiUnusable
  values: host.rules.checks.podman_cdi_unusable
  defaults:
    for: 10m
    severity: critical
  expr: nvidia_host_check_failed{check="podman_cdi_unusable"} == 1
  labels:
    check: podman_cdi_unusable
  summary: '${node}: Podman has no CDI spec that it can read'
  description: 'For the evidence, run ${doctor}. Repair: Generate a spec that this Podman reads, where it looks for one.'
  priority: 60
  action: Podman has no CDI spec that it can read. Generate a spec that this Podman reads, where it looks for one.
  runbook: runbook.md#podman_cdi_unusable
- alert: NvidiaHostOciHookBroken
  values: host.rules.checks.oci_hook_broken
  defaults:
    for: 10m
    severity: critical
  expr: nvidia_host_check_failed{check="oci_hook_broken"} == 1
  labels:
    check: oci_hook_broken
  summary: '${node}: NVIDIA''s OCI hook for Podman or CRI-O is invalid, names a program that is gone, or conflicts with
    CDI'
  description: 'For the evidence, run ${doctor}. Repair: Remove it where containers can do without it, and correct it
    otherwise.'
  priority: 60
  action: NVIDIA's OCI hook for Podman or CRI-O is invalid, names a program that is gone, or conflicts with CDI. Remove
    it where containers can do without it, and correct it otherwise.
  runbook: runbook.md#oci_hook_broken
- alert: NvidiaHostCrioRuntimeMissing
  values: host.rules.checks.crio_runtime_missing
  defaults:
    for: 10m
    severity: critical
  expr: nvidia_host_check_failed{check="crio_runtime_missing"} == 1
  labels:
    check: crio_runtime_missing
  summary: '${node}: CRI-O cannot start on its config, or has no usable nvidia handler, OCI hook or CDI spec'
  description: 'For the evidence, run ${doctor}. Repair: Add or correct the handler in a drop-in, and restart CRI-O.'
  priority: 65
  action: CRI-O cannot start on its config, or has no usable nvidia handler, OCI hook or CDI spec. Add or correct the
    handler in a drop-in, and restart CRI-O.
  runbook: runbook.md#crio_runtime_missing
- alert: NvidiaHostCrioDown
  values: host.rules.checks.crio_down
  defaults:
    for: 10m
    severity: critical
  expr: nvidia_host_check_failed{check="crio_down"} == 1
  labels:
    check: crio_down
  summary: '${node}: CRI-O is enabled, but is not running or not ready'
  description: 'For the evidence, run ${doctor}. Repair: Restart it, unless it was stopped on purpose.'
  priority: 64
  action: CRI-O is enabled, but is not running or not ready. Restart it, unless it was stopped on purpose.
  runbook: runbook.md#crio_down
- alert: NvidiaHostCrioRestartPending
  values: host.rules.checks.crio_restart_pending
  defaults:
    for: 30m
    severity: warning
  expr: nvidia_host_check_failed{check="crio_restart_pending"} == 1
  labels:
    check: crio_restart_pending
  summary: '${node}: The running CRI-O has not taken up a change to the NVIDIA runtime''s config'
  description: 'For the evidence, run ${doctor}. Repair: Restart the service.'
  priority: 64
  action: The running CRI-O has not taken up a change to the NVIDIA runtime's config. Restart the service.
  runbook: runbook.md#crio_restart_pending
- alert: NvidiaHostOperatorStuck
  values: host.rules.checks.operator_stuck
  defaults:
    for: 15m
    severity: critical
  expr: nvidia_host_check_failed{check="operator_stuck"} == 1
  labels:
    check: operator_stuck
  summary: '${node}: The GPU Operator does not get past its driver, toolkit, CUDA or plugin validation'
  description: 'For the evidence, run ${doctor}. Repair: On Kubernetes, restart the pod that is stuck, once, unless its
    log shows that this would not help.'
  priority: 70
  action: The GPU Operator does not get past its driver, toolkit, CUDA or plugin validation. On Kubernetes, restart the
    pod that is stuck, once, unless its log shows that this would not help.
  runbook: runbook.md#operator_stuck
- alert: NvidiaHostDevicePluginUnregistered
  values: host.rules.checks.device_plugin_unregistered
  defaults:
    for: 15m
    severity: critical
  expr: nvidia_host_check_failed{check="device_plugin_unregistered"} == 1
  labels:
    check: device_plugin_unregistered
  summary: '${node}: The device plugin runs on this node, but offers the kubelet no GPU, or withholds one that no check
    faults'
  description: 'For the evidence, run ${doctor}. Repair: On Kubernetes, restart it once, and only if every GPU check passes.'
  priority: 65
  action: The device plugin runs on this node, but offers the kubelet no GPU, or withholds one that no check faults. On
    Kubernetes, restart it once, and only if every GPU check passes.
  runbook: runbook.md#device_plugin_unregistered
- alert: NvidiaHostFabricManagerMissing
  values: host.rules.checks.fabric_manager_missing
  defaults:
    for: 10m
    severity: critical
  expr: nvidia_host_check_failed{check="fabric_manager_missing"} == 1
  labels:
    check: fabric_manager_missing
  summary: '${node}: An NVSwitch board has no Fabric Manager, or an HGX B200 or B300 no nvlsm'
  description: '{{ range printf "nvidia_host_check_gpu{instance=%q,check=%q}" $labels.instance $labels.check | query }}GPU
    {{ .Labels.pci_bus_id }}. {{ end }}For the evidence, run ${doctor}. Repair: Install it at the driver''s exact version,
    and start it.'
  priority: 70
  action: An NVSwitch board has no Fabric Manager, or an HGX B200 or B300 no nvlsm. Install it at the driver's exact version,
    and start it.
  runbook: runbook.md#fabric_manager_missing
- alert: NvidiaHostFabricManagerMismatch
  values: host.rules.checks.fabric_manager_mismatch
  defaults:
    for: 5m
    severity: critical
  expr: nvidia_host_check_failed{check="fabric_manager_mismatch"} == 1
  labels:
    check: fabric_manager_mismatch
  summary: '${node}: Fabric Manager''s version differs from the driver''s'
  description: '{{ range printf "nvidia_host_check_gpu{instance=%q,check=%q}" $labels.instance $labels.check | query }}GPU
    {{ .Labels.pci_bus_id }}. {{ end }}For the evidence, run ${doctor}. Repair: Install it at the driver''s exact version,
    and start it.'
  priority: 70
  action: Fabric Manager's version differs from the driver's. Install it at the driver's exact version, and start it.
  runbook: runbook.md#fabric_manager_mismatch
- alert: NvidiaHostFabricManagerDown
  values: host.rules.checks.fabric_manager_down
  defaults:
    for: 5m
    severity: critical
  expr: nvidia_host_check_failed{check="fabric_manager_down"} == 1
  labels:
    check: fabric_manager_down
  summary: '${node}: Fabric Manager is installed, but not running'
  description: '{{ range printf "nvidia_host_check_gpu{instance=%q,check=%q}" $labels.instance $labels.check | query }}GPU
    {{ .Labels.pci_bus_id }}. {{ end }}For the evidence, run ${doctor}. Repair: Start it.'
  priority: 69
  action: Fabric Manager is installed, but not running. Start it.
  runbook: runbook.md#fabric_manager_down
- alert: NvidiaHostFabricNotReady
  values: host.rules.checks.fabric_not_ready
  defaults:
    for: 10m
    severity: critical
  expr: nvidia_host_check_failed{check="fabric_not_ready"} == 1
  labels:
    check: fabric_not_ready
  summary: '${node}: A GPU''s fabric is not both Completed and Success'
  description: '{{ range printf "nvidia_host_check_gpu{instance=%q,check=%q}" $labels.instance $labels.check | query }}GPU
    {{ .Labels.pci_bus_id }}. {{ end }}For the evidence, run ${doctor}. Repair: Restart Fabric Manager once; then it is
    a person''s job.'
  priority: 69
  action: A GPU's fabric is not both Completed and Success. Restart Fabric Manager once; then it is a person's job.
  runbook: runbook.md#fabric_not_ready
- alert: NvidiaHostGpuMissing
  values: host.rules.checks.gpu_missing
  defaults:
    for: 5m
    severity: critical
  expr: nvidia_host_check_failed{check="gpu_missing"} == 1
  labels:
    check: gpu_missing
  summary: '${node}: Fewer GPUs work than the bus shows, or than are expected'
  description: '{{ range printf "nvidia_host_check_gpu{instance=%q,check=%q}" $labels.instance $labels.check | query }}GPU
    {{ .Labels.pci_bus_id }}. {{ end }}For the evidence, run ${doctor}. Repair: Reboot once, unless the cause would outlast
    that; then it is a person''s job.'
  priority: 75
  action: Fewer GPUs work than the bus shows, or than are expected. Reboot once, unless the cause would outlast that;
    then it is a person's job.
  runbook: runbook.md#gpu_missing
- alert: NvidiaHostGpuNeedsReset
  values: host.rules.checks.gpu_needs_reset
  defaults:
    for: 1m
    severity: critical
  expr: nvidia_host_check_failed{check="gpu_needs_reset"} == 1
  labels:
    check: gpu_needs_reset
  summary: '${node}: An unresolved Xid, bad memory or the driver says that a GPU must be reset'
  description: '{{ range printf "nvidia_host_check_gpu{instance=%q,check=%q}" $labels.instance $labels.check | query }}GPU
    {{ .Labels.pci_bus_id }}. {{ end }}For the evidence, run ${doctor}. Repair: Reset the GPU; if that fails, reboot.
    After a reset by hand, run ${ack}.'
  priority: 73
  action: An unresolved Xid, bad memory or the driver says that a GPU must be reset. Reset the GPU; if that fails, reboot.
    After a reset by hand, run ${ack}.
  runbook: runbook.md#gpu_needs_reset
- alert: NvidiaHostGpuNeedsReboot
  values: host.rules.checks.gpu_needs_reboot
  defaults:
    for: 1m
    severity: critical
  expr: nvidia_host_check_failed{check="gpu_needs_reboot"} == 1
  labels:
    check: gpu_needs_reboot
  summary: '${node}: An unresolved Xid or the driver says that the node must reboot'
  description: '{{ range printf "nvidia_host_check_gpu{instance=%q,check=%q}" $labels.instance $labels.check | query }}GPU
    {{ .Labels.pci_bus_id }}. {{ end }}For the evidence, run ${doctor}. Repair: Reboot.'
  priority: 75
  action: An unresolved Xid or the driver says that the node must reboot. Reboot.
  runbook: runbook.md#gpu_needs_reboot
- alert: NvidiaHostGpuNeedsReplacement
  values: host.rules.checks.gpu_needs_replacement
  defaults:
    for: 1m
    severity: critical
  expr: nvidia_host_check_failed{check="gpu_needs_replacement"} == 1
  labels:
    check: gpu_needs_replacement
  summary: '${node}: A GPU has memory that is beyond repair, or its repairs have used up their attempts'
  description: '{{ range printf "nvidia_host_check_gpu{instance=%q,check=%q}" $labels.instance $labels.check | query }}GPU
    {{ .Labels.pci_bus_id }}. {{ end }}For the evidence, run ${doctor}. Repair: Quarantine the node, with the GPU''s serial
    and the evidence.'
  priority: 90
  action: A GPU has memory that is beyond repair, or its repairs have used up their attempts. Quarantine the node, with
    the GPU's serial and the evidence.
  runbook: runbook.md#gpu_needs_replacement
- alert: NvidiaHostGpuNeedsInspection
  values: host.rules.checks.gpu_needs_inspection
  defaults:
    for: 5m
    severity: warning
  expr: nvidia_host_check_failed{check="gpu_needs_inspection"} == 1
  labels:
    check: gpu_needs_inspection
  summary: '${node}: The driver reports a fault that needs a person, such as a loose power cable'
  description: '{{ range printf "nvidia_host_check_gpu{instance=%q,check=%q}" $labels.instance $labels.check | query }}GPU
    {{ .Labels.pci_bus_id }}. {{ end }}For the evidence, run ${doctor}. Repair: A person checks the part that the driver
    names.'
  priority: 60
  action: The driver reports a fault that needs a person, such as a loose power cable. The command below says what to
    do.
  runbook: runbook.md#gpu_needs_inspection
- alert: NvidiaHostRdmaPortDown
  values: host.rules.checks.rdma_port_down
  defaults:
    for: 4m
    severity: critical
  expr: nvidia_host_check_failed{check="rdma_port_down"} == 1
  labels:
    check: rdma_port_down
  summary: '${node}: An InfiniBand or RoCE port that should be active is not{{ range query (printf `nvidia_host_device_failed{check=%q,
    instance=%q}` $labels.check $labels.instance) }} [{{ .Labels.device }}{{ with .Labels.gpu }}, GPU {{ . }}{{ end }}]{{
    end }}'
  description: 'For the evidence, run ${doctor}. Repair: A person has to check the cable, the transceivers and the switch
    port.'
  priority: 60
  action: An InfiniBand or RoCE port that should be active is not. The command below says what to do.
  runbook: runbook.md#rdma_port_down
- alert: NvidiaHostRdmaPortSlow
  values: host.rules.checks.rdma_port_slow
  defaults:
    for: 10m
    severity: warning
  expr: nvidia_host_check_failed{check="rdma_port_slow"} == 1
  labels:
    check: rdma_port_slow
  summary: '${node}: An RDMA port runs slower than its peers, or than it did before{{ range query (printf `nvidia_host_device_failed{check=%q,
    instance=%q}` $labels.check $labels.instance) }} [{{ .Labels.device }}{{ with .Labels.gpu }}, GPU {{ . }}{{ end }}]{{
    end }}'
  description: 'For the evidence, run ${doctor}. Repair: A person has to check the cable, the transceivers and the switch
    port.'
  priority: 60
  action: An RDMA port runs slower than its peers, or than it did before. The command below says what to do.
  runbook: runbook.md#rdma_port_slow
- alert: NvidiaHostRdmaPortFlapping
  values: host.rules.checks.rdma_port_flapping
  defaults:
    for: 5m
    severity: warning
  expr: nvidia_host_check_failed{check="rdma_port_flapping"} == 1
  labels:
    check: rdma_port_flapping
  summary: '${node}: An RDMA port keeps losing its link{{ range query (printf `nvidia_host_device_failed{check=%q, instance=%q}`
    $labels.check $labels.instance) }} [{{ .Labels.device }}{{ with .Labels.gpu }}, GPU {{ . }}{{ end }}]{{ end }}'
  description: 'For the evidence, run ${doctor}. Repair: A person has to check the cable, the transceivers and the switch
    port.'
  priority: 60
  action: An RDMA port keeps losing its link. The command below says what to do.
  runbook: runbook.md#rdma_port_flapping
- alert: NvidiaHostRdmaLinkErrors
  values: host.rules.checks.rdma_link_errors
  defaults:
    for: 5m
    severity: warning
  expr: nvidia_host_check_failed{check="rdma_link_errors"} == 1
  labels:
    check: rdma_link_errors
  summary: '${node}: An RDMA port''s error counters rise fast{{ range query (printf `nvidia_host_device_failed{check=%q,
    instance=%q}` $labels.check $labels.instance) }} [{{ .Labels.device }}{{ with .Labels.gpu }}, GPU {{ . }}{{ end }}]{{
    end }}'
  description: 'For the evidence, run ${doctor}. Repair: A person has to check the cable, the transceivers and the switch
    port.'
  priority: 60
  action: An RDMA port's error counters rise fast. The command below says what to do.
  runbook: runbook.md#rdma_link_errors
- alert: NvidiaHostRdmaNicMissing
  values: host.rules.checks.rdma_nic_missing
  defaults:
    for: 5m
    severity: critical
  expr: nvidia_host_check_failed{check="rdma_nic_missing"} == 1
  labels:
    check: rdma_nic_missing
  summary: '${node}: An RDMA adapter has left the PCI bus, or has no driver{{ range query (printf `nvidia_host_device_failed{check=%q,
    instance=%q}` $labels.check $labels.instance) }} [{{ .Labels.device }}{{ with .Labels.gpu }}, GPU {{ . }}{{ end }}]{{
    end }}'
  description: 'For the evidence, run ${doctor}. Repair: A person has to power the node off and on, and then reseat or
    replace the NIC.'
  priority: 60
  action: An RDMA adapter has left the PCI bus, or has no driver. The command below says what to do.
  runbook: runbook.md#rdma_nic_missing
- alert: NvidiaHostRdmaNicFailed
  values: host.rules.checks.rdma_nic_failed
  defaults:
    for: 5m
    severity: critical
  expr: nvidia_host_check_failed{check="rdma_nic_failed"} == 1
  labels:
    check: rdma_nic_failed
  summary: '${node}: An RDMA adapter''s firmware has failed, and has not recovered{{ range query (printf `nvidia_host_device_failed{check=%q,
    instance=%q}` $labels.check $labels.instance) }} [{{ .Labels.device }}{{ with .Labels.gpu }}, GPU {{ . }}{{ end }}]{{
    end }}'
  description: 'For the evidence, run ${doctor}. Repair: A person has to power the node off and on.'
  priority: 60
  action: An RDMA adapter's firmware has failed, and has not recovered. The command below says what to do.
  runbook: runbook.md#rdma_nic_failed
- alert: NvidiaHostRoceGidMissing
  values: host.rules.checks.roce_gid_missing
  defaults:
    for: 10m
    severity: critical
  expr: nvidia_host_check_failed{check="roce_gid_missing"} == 1
  labels:
    check: roce_gid_missing
  summary: '${node}: A RoCE port lacks the GID that its traffic needs{{ range query (printf `nvidia_host_device_failed{check=%q,
    instance=%q}` $labels.check $labels.instance) }} [{{ .Labels.device }}{{ with .Labels.gpu }}, GPU {{ . }}{{ end }}]{{
    end }}'
  description: 'For the evidence, run ${doctor}. Repair: A person has to give the interface its address again.'
  priority: 60
  action: A RoCE port lacks the GID that its traffic needs. The command below says what to do.
  runbook: runbook.md#roce_gid_missing
- alert: NvidiaHostPcieLinkDegraded
  values: host.rules.checks.pcie_link_degraded
  defaults:
    for: 10m
    severity: warning
  expr: nvidia_host_check_failed{check="pcie_link_degraded"} == 1
  labels:
    check: pcie_link_degraded
  summary: '${node}: A PCIe link to a GPU or a NIC has trained narrower or slower than it should{{ range query (printf
    `nvidia_host_device_failed{check=%q, instance=%q}` $labels.check $labels.instance) }} [{{ .Labels.device }}{{ with
    .Labels.gpu }}, GPU {{ . }}{{ end }}]{{ end }}'
  description: '{{ range printf "nvidia_host_check_gpu{instance=%q,check=%q}" $labels.instance $labels.check | query }}GPU
    {{ .Labels.pci_bus_id }}. {{ end }}For the evidence, run ${doctor}. Repair: A person has to reseat the card and its
    riser.'
  priority: 60
  action: A PCIe link to a GPU or a NIC has trained narrower or slower than it should. The command below says what to
    do.
  runbook: runbook.md#pcie_link_degraded
- alert: NvidiaHostPcieFatalErrors
  values: host.rules.checks.pcie_fatal_errors
  defaults:
    for: 2m
    severity: critical
  expr: nvidia_host_check_failed{check="pcie_fatal_errors"} == 1
  labels:
    check: pcie_fatal_errors
  summary: '${node}: A GPU, a NIC or a bridge above one has had a fatal PCIe error{{ range query (printf `nvidia_host_device_failed{check=%q,
    instance=%q}` $labels.check $labels.instance) }} [{{ .Labels.device }}{{ with .Labels.gpu }}, GPU {{ . }}{{ end }}]{{
    end }}'
  description: '{{ range printf "nvidia_host_check_gpu{instance=%q,check=%q}" $labels.instance $labels.check | query }}GPU
    {{ .Labels.pci_bus_id }}. {{ end }}For the evidence, run ${doctor}. Repair: A person has to reseat the card and its
    riser.'
  priority: 60
  action: A GPU, a NIC or a bridge above one has had a fatal PCIe error. The command below says what to do.
  runbook: runbook.md#pcie_fatal_errors
- alert: NvidiaHostPcieCorrectedErrors
  values: host.rules.checks.pcie_corrected_errors
  defaults:
    for: 15m
    severity: warning
  expr: nvidia_host_check_failed{check="pcie_corrected_errors"} == 1
  labels:
    check: pcie_corrected_errors
  summary: '${node}: A PCIe link to a GPU or a NIC corrects many errors{{ range query (printf `nvidia_host_device_failed{check=%q,
    instance=%q}` $labels.check $labels.instance) }} [{{ .Labels.device }}{{ with .Labels.gpu }}, GPU {{ . }}{{ end }}]{{
    end }}'
  description: '{{ range printf "nvidia_host_check_gpu{instance=%q,check=%q}" $labels.instance $labels.check | query }}GPU
    {{ .Labels.pci_bus_id }}. {{ end }}For the evidence, run ${doctor}. Repair: A person has to reseat the card and its
    riser.'
  priority: 60
  action: A PCIe link to a GPU or a NIC corrects many errors. The command below says what to do.
  runbook: runbook.md#pcie_corrected_errors
- alert: NvidiaHostPeermemNotLoaded
  values: host.rules.checks.peermem_not_loaded
  defaults:
    for: 15m
    severity: warning
  expr: nvidia_host_check_failed{check="peermem_not_loaded"} == 1
  labels:
    check: peermem_not_loaded
  summary: '${node}: GPUDirect RDMA needs nvidia-peermem on this node, and it is not loaded{{ range query (printf `nvidia_host_device_failed{check=%q,
    instance=%q}` $labels.check $labels.instance) }} [{{ .Labels.device }}{{ with .Labels.gpu }}, GPU {{ . }}{{ end }}]{{
    end }}'
  description: '{{ range printf "nvidia_host_check_gpu{instance=%q,check=%q}" $labels.instance $labels.check | query }}GPU
    {{ .Labels.pci_bus_id }}. {{ end }}For the evidence, run ${doctor}. Repair: A person has to load it, or change to
    the open kernel modules.'
  priority: 60
  action: GPUDirect RDMA needs nvidia-peermem on this node, and it is not loaded. The command below says what to do.
  runbook: runbook.md#peermem_not_loaded
- alert: NvidiaHostPcieAcsEnabled
  values: host.rules.checks.pcie_acs_enabled
  defaults:
    for: 15m
    severity: warning
  expr: nvidia_host_check_failed{check="pcie_acs_enabled"} == 1
  labels:
    check: pcie_acs_enabled
  summary: '${node}: ACS on a PCIe switch sends GPUDirect traffic through the CPU{{ range query (printf `nvidia_host_device_failed{check=%q,
    instance=%q}` $labels.check $labels.instance) }} [{{ .Labels.device }}{{ with .Labels.gpu }}, GPU {{ . }}{{ end }}]{{
    end }}'
  description: '{{ range printf "nvidia_host_check_gpu{instance=%q,check=%q}" $labels.instance $labels.check | query }}GPU
    {{ .Labels.pci_bus_id }}. {{ end }}For the evidence, run ${doctor}. Repair: A person has to decide, since ACS also
    isolates devices.'
  priority: 60
  action: ACS on a PCIe switch sends GPUDirect traffic through the CPU. The command below says what to do.
  runbook: runbook.md#pcie_acs_enabled
- alert: NvidiaHostMemoryErrors
  values: host.rules.checks.memory_errors
  defaults:
    for: 1m
    severity: critical
  expr: nvidia_host_check_failed{check="memory_errors"} == 1
  labels:
    check: memory_errors
  summary: '${node}: The host''s memory has had an uncorrected error{{ range query (printf `nvidia_host_device_failed{check=%q,
    instance=%q}` $labels.check $labels.instance) }} [{{ .Labels.device }}{{ with .Labels.gpu }}, GPU {{ . }}{{ end }}]{{
    end }}'
  description: 'For the evidence, run ${doctor}. Repair: A person has to replace the DIMM.'
  priority: 60
  action: The host's memory has had an uncorrected error. The command below says what to do.
  runbook: runbook.md#memory_errors
- alert: NvidiaHostMachineCheck
  values: host.rules.checks.machine_check
  defaults:
    for: 1m
    severity: critical
  expr: nvidia_host_check_failed{check="machine_check"} == 1
  labels:
    check: machine_check
  summary: '${node}: A CPU has raised a machine check for an uncorrected error{{ range query (printf `nvidia_host_device_failed{check=%q,
    instance=%q}` $labels.check $labels.instance) }} [{{ .Labels.device }}{{ with .Labels.gpu }}, GPU {{ . }}{{ end }}]{{
    end }}'
  description: 'For the evidence, run ${doctor}. Repair: A person has to find the part in the BMC''s event log.'
  priority: 60
  action: A CPU has raised a machine check for an uncorrected error. The command below says what to do.
  runbook: runbook.md#machine_check
- alert: NvidiaHostNvmeDead
  values: host.rules.checks.nvme_dead
  defaults:
    for: 2m
    severity: critical
  expr: nvidia_host_check_failed{check="nvme_dead"} == 1
  labels:
    check: nvme_dead
  summary: '${node}: The kernel has given up on an NVMe drive{{ range query (printf `nvidia_host_device_failed{check=%q,
    instance=%q}` $labels.check $labels.instance) }} [{{ .Labels.device }}{{ with .Labels.gpu }}, GPU {{ . }}{{ end }}]{{
    end }}'
  description: 'For the evidence, run ${doctor}. Repair: A person has to power the node off and on, or replace the drive.'
  priority: 60
  action: The kernel has given up on an NVMe drive. The command below says what to do.
  runbook: runbook.md#nvme_dead
- alert: NvidiaHostFilesystemReadOnly
  values: host.rules.checks.filesystem_read_only
  defaults:
    for: 2m
    severity: critical
  expr: nvidia_host_check_failed{check="filesystem_read_only"} == 1
  labels:
    check: filesystem_read_only
  summary: '${node}: A local file system has stopped taking writes after an error{{ range query (printf `nvidia_host_device_failed{check=%q,
    instance=%q}` $labels.check $labels.instance) }} [{{ .Labels.device }}{{ with .Labels.gpu }}, GPU {{ . }}{{ end }}]{{
    end }}'
  description: 'For the evidence, run ${doctor}. Repair: A person has to check the disk, and repair the file system.'
  priority: 60
  action: A local file system has stopped taking writes after an error. The command below says what to do.
  runbook: runbook.md#filesystem_read_only
- alert: NvidiaHostKernelLockup
  values: host.rules.checks.kernel_lockup
  defaults:
    for: 1m
    severity: warning
  expr: nvidia_host_check_failed{check="kernel_lockup"} == 1
  labels:
    check: kernel_lockup
  summary: '${node}: A CPU has locked up in the kernel within the past hour{{ range query (printf `nvidia_host_device_failed{check=%q,
    instance=%q}` $labels.check $labels.instance) }} [{{ .Labels.device }}{{ with .Labels.gpu }}, GPU {{ . }}{{ end }}]{{
    end }}'
  description: 'For the evidence, run ${doctor}. Repair: A person has to read the stack trace in the kernel''s log.'
  priority: 60
  action: A CPU has locked up in the kernel within the past hour. The command below says what to do.
  runbook: runbook.md#kernel_lockup
- alert: NvidiaHostKernelOops
  values: host.rules.checks.kernel_oops
  defaults:
    for: 1m
    severity: warning
  expr: nvidia_host_check_failed{check="kernel_oops"} == 1
  labels:
    check: kernel_oops
  summary: '${node}: The kernel has had an oops since the boot{{ range query (printf `nvidia_host_device_failed{check=%q,
    instance=%q}` $labels.check $labels.instance) }} [{{ .Labels.device }}{{ with .Labels.gpu }}, GPU {{ . }}{{ end }}]{{
    end }}'
  description: 'For the evidence, run ${doctor}. Repair: A person has to save the kernel''s log, and reboot the node.'
  priority: 60
  action: The kernel has had an oops since the boot. The command below says what to do.
  runbook: runbook.md#kernel_oops
- alert: NvidiaHostFanFailed
  values: host.rules.checks.fan_failed
  defaults:
    for: 5m
    severity: warning
  expr: nvidia_host_check_failed{check="fan_failed"} == 1
  labels:
    check: fan_failed
  summary: '${node}: The BMC reports a failed fan{{ range query (printf `nvidia_host_device_failed{check=%q, instance=%q}`
    $labels.check $labels.instance) }} [{{ .Labels.device }}{{ with .Labels.gpu }}, GPU {{ . }}{{ end }}]{{ end }}'
  description: 'For the evidence, run ${doctor}. Repair: A person has to replace the fan.'
  priority: 60
  action: The BMC reports a failed fan. The command below says what to do.
  runbook: runbook.md#fan_failed
- alert: NvidiaHostPowerSupplyFailed
  values: host.rules.checks.power_supply_failed
  defaults:
    for: 5m
    severity: warning
  expr: nvidia_host_check_failed{check="power_supply_failed"} == 1
  labels:
    check: power_supply_failed
  summary: '${node}: The BMC reports a power supply that has failed or lost its input{{ range query (printf `nvidia_host_device_failed{check=%q,
    instance=%q}` $labels.check $labels.instance) }} [{{ .Labels.device }}{{ with .Labels.gpu }}, GPU {{ . }}{{ end }}]{{
    end }}'
  description: 'For the evidence, run ${doctor}. Repair: A person has to check its cord and feed, or replace it.'
  priority: 60
  action: The BMC reports a power supply that has failed or lost its input. The command below says what to do.
  runbook: runbook.md#power_supply_failed
