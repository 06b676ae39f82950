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
  description: 'Run `nvidia-gpu-exporter doctor` on the node for the evidence. Repair: Load the module; else build it;
    else install the driver.'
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
  description: 'Run `nvidia-gpu-exporter doctor` on the node for the evidence. Repair: Reload or reboot if the module
    on disk matches the libraries; else reinstall first.'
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
  description: 'Run `nvidia-gpu-exporter doctor` on the node for the evidence. Repair: Reinstall the same version.'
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
  description: 'Run `nvidia-gpu-exporter doctor` on the node for the evidence. Repair: Install a driver that can.'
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
  description: 'Run `nvidia-gpu-exporter doctor` on the node for the evidence. Repair: Install that version.'
  runbook: runbook.md#driver_not_expected
- alert: NvidiaHostNextBootWithoutDriver
  values: host.rules.checks.next_boot_without_driver
  defaults:
    for: 30m
    severity: warning
  expr: nvidia_host_check_failed{check="next_boot_without_driver"} == 1
  labels:
    check: next_boot_without_driver
  summary: '${node}: The kernel that boots next has no fitting module, or Secure Boot would reject it'
  description: 'Run `nvidia-gpu-exporter doctor` on the node for the evidence. Repair: Install the headers and build the
    module with DKMS. Signing is a person''s job.'
  runbook: runbook.md#next_boot_without_driver
- alert: NvidiaHostNouveauBound
  values: host.rules.checks.nouveau_bound
  defaults:
    for: 10m
    severity: critical
  expr: nvidia_host_check_failed{check="nouveau_bound"} == 1
  labels:
    check: nouveau_bound
  summary: '${node}: The nouveau driver holds a GPU'
  description: 'Run `nvidia-gpu-exporter doctor` on the node for the evidence. Repair: Blacklist nouveau, rebuild the
    initramfs and reboot.'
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
  description: 'Run `nvidia-gpu-exporter doctor` on the node for the evidence. Repair: None. It blocks every repair that
    installs a package.'
  runbook: runbook.md#packages_broken
- alert: NvidiaHostToolkitMissing
  values: host.rules.checks.toolkit_missing
  defaults:
    for: 15m
    severity: critical
  expr: nvidia_host_check_failed{check="toolkit_missing"} == 1
  labels:
    check: toolkit_missing
  summary: '${node}: The node has a container runtime, but no NVIDIA container toolkit'
  description: 'Run `nvidia-gpu-exporter doctor` on the node for the evidence. Repair: Install the toolkit.'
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
  description: 'Run `nvidia-gpu-exporter doctor` on the node for the evidence. Repair: Bring them to one version.'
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
  description: 'Run `nvidia-gpu-exporter doctor` on the node for the evidence. Repair: Install that version.'
  runbook: runbook.md#toolkit_not_expected
- alert: NvidiaHostCdiStale
  values: host.rules.checks.cdi_stale
  defaults:
    for: 5m
    severity: critical
  expr: nvidia_host_check_failed{check="cdi_stale"} == 1
  labels:
    check: cdi_stale
  summary: '${node}: The CDI spec in force no longer matches the node, cannot be parsed or conflicts with another'
  description: 'Run `nvidia-gpu-exporter doctor` on the node for the evidence. Repair: Regenerate it, through its owner
    if it has one.'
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
  description: 'Run `nvidia-gpu-exporter doctor` on the node for the evidence. Repair: Create the links in /dev/char,
    and a udev rule that keeps them.'
  runbook: runbook.md#dev_char_links_missing
- alert: NvidiaHostContainerdRuntimeMissing
  values: host.rules.checks.containerd_runtime_missing
  defaults:
    for: 10m
    severity: critical
  expr: nvidia_host_check_failed{check="containerd_runtime_missing"} == 1
  labels:
    check: containerd_runtime_missing
  summary: '${node}: containerd''s config has no usable nvidia handler'
  description: 'Run `nvidia-gpu-exporter doctor` on the node for the evidence. Repair: Add the handler without losing
    a setting, and restart containerd.'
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
  description: 'Run `nvidia-gpu-exporter doctor` on the node for the evidence. Repair: Remove the template, and restart
    once.'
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
  description: 'Run `nvidia-gpu-exporter doctor` on the node for the evidence. Repair: Restart the service.'
  runbook: runbook.md#containerd_restart_pending
- alert: NvidiaHostFabricManagerMissing
  values: host.rules.checks.fabric_manager_missing
  defaults:
    for: 10m
    severity: critical
  expr: nvidia_host_check_failed{check="fabric_manager_missing"} == 1
  labels:
    check: fabric_manager_missing
  summary: '${node}: An NVSwitch board has no Fabric Manager, or an HGX B200 or B300 no nvlsm'
  description: 'Run `nvidia-gpu-exporter doctor` on the node for the evidence. Repair: Install it at the driver''s exact
    version, and start it.'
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
  description: 'Run `nvidia-gpu-exporter doctor` on the node for the evidence. Repair: Install it at the driver''s exact
    version, and start it.'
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
  description: 'Run `nvidia-gpu-exporter doctor` on the node for the evidence. Repair: Start it.'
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
  description: 'Run `nvidia-gpu-exporter doctor` on the node for the evidence. Repair: Restart Fabric Manager once; then
    it is a person''s job.'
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
  description: 'Run `nvidia-gpu-exporter doctor` on the node for the evidence. Repair: Reboot once; then it is a person''s
    job.'
  runbook: runbook.md#gpu_missing
- alert: NvidiaHostGpuNeedsReset
  values: host.rules.checks.gpu_needs_reset
  defaults:
    for: 1m
    severity: critical
  expr: nvidia_host_check_failed{check="gpu_needs_reset"} == 1
  labels:
    check: gpu_needs_reset
  summary: '${node}: An unresolved Xid, a pending remap or the driver says that a GPU must be reset'
  description: 'Run `nvidia-gpu-exporter doctor` on the node for the evidence. Repair: Reset the GPU; if that fails, reboot.'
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
  description: 'Run `nvidia-gpu-exporter doctor` on the node for the evidence. Repair: Reboot.'
  runbook: runbook.md#gpu_needs_reboot
- alert: NvidiaHostGpuNeedsReplacement
  values: host.rules.checks.gpu_needs_replacement
  defaults:
    for: 1m
    severity: critical
  expr: nvidia_host_check_failed{check="gpu_needs_replacement"} == 1
  labels:
    check: gpu_needs_replacement
  summary: '${node}: A GPU could not remap a memory row, or its repairs have used up their attempts'
  description: 'Run `nvidia-gpu-exporter doctor` on the node for the evidence. Repair: Quarantine the node, with the GPU''s
    serial and the evidence.'
  runbook: runbook.md#gpu_needs_replacement
