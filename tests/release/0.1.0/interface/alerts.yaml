# Recorded from release 0.1.0. Do not edit.
chart:
  NvidiaFleetVersionSpread:
    labels: {severity: warning}
    settings: [for, maxVersions, severity]
    values: host.rules.versionSpread
  NvidiaGpuAllocatedButIdle:
    labels: {severity: info}
    settings: [enabled, for, severity]
    values: host.rules.allocatedButIdle
  NvidiaGpuExporterCollectionFailing:
    labels: {severity: warning}
    settings: [for, severity]
    values: prometheusRule.collectionFailing
  NvidiaGpuExporterCollectionSlow:
    labels: {severity: warning}
    settings: [for, severity, thresholdSeconds]
    values: prometheusRule.collectionSlow
  NvidiaGpuExporterCollectionStale:
    labels: {severity: warning}
    settings: [severity, thresholdSeconds]
    values: prometheusRule.collectionStale
  NvidiaGpuFabricUnhealthy:
    labels: {severity: critical}
    settings: [for, severity]
    values: host.rules.fabricUnhealthy
  NvidiaGpuLost:
    labels: {severity: critical}
    settings: [for, severity]
    values: host.rules.gpuLost
  NvidiaGpuMetricsMissing:
    labels: {severity: warning}
    settings: [for, severity]
    values: host.rules.gpuMetricsMissing
  NvidiaGpuMissing:
    labels: {severity: warning}
    settings: [enabled, for, severity]
    values: prometheusRule.gpuMissing
  NvidiaGpuNvlinkDown:
    labels: {severity: warning}
    settings: [for, severity]
    values: host.rules.nvlinkDown
  NvidiaGpuPcieLinkNarrow:
    labels: {severity: warning}
    settings: [for, severity]
    values: host.rules.pcieLinkNarrow
  NvidiaGpuPowerBrake:
    labels: {severity: warning}
    settings: [for, severity]
    values: prometheusRule.powerBrake
  NvidiaGpuRecoveryActionNeeded:
    labels: {severity: critical}
    settings: [severity]
    values: prometheusRule.recoveryAction
  NvidiaGpuRetiredPagesPending:
    labels: {severity: warning}
    settings: [severity]
    values: prometheusRule.retiredPagesPending
  NvidiaGpuRowRemapFailure:
    labels: {severity: critical}
    settings: [severity]
    values: prometheusRule.rowRemapFailure
  NvidiaGpuRowRemapPending:
    labels: {severity: warning}
    settings: [severity]
    values: prometheusRule.rowRemapPending
  NvidiaGpuSoftwareThermalSlowdown:
    labels: {severity: warning}
    settings: [enabled, for, severity]
    values: prometheusRule.swThermalSlowdown
  NvidiaGpuTemperatureHigh:
    labels: {severity: warning}
    settings: [enabled, for, severity, thresholdCelsius]
    values: prometheusRule.temperatureHigh
  NvidiaGpuThermalSlowdown:
    labels: {severity: warning}
    settings: [for, severity]
    values: prometheusRule.thermalSlowdown
  NvidiaGpuUncorrectableEccErrors:
    labels: {severity: critical}
    settings: [severity]
    values: prometheusRule.uncorrectableEcc
  NvidiaGpuXidCritical:
    labels: {severity: critical}
    settings: [codes, severity]
    values: prometheusRule.xidCritical
  NvidiaGpuXidWarning:
    labels: {severity: warning}
    settings: [codes, severity]
    values: prometheusRule.xidWarning
  NvidiaHostCdiStale:
    labels: {check: cdi_stale, severity: critical}
    settings: [for, severity]
    values: host.rules.checks.cdi_stale
  NvidiaHostCheckUnknown:
    labels: {severity: warning}
    settings: [for, severity]
    values: host.rules.checkUnknown
  NvidiaHostContainerdRestartPending:
    labels: {check: containerd_restart_pending, severity: warning}
    settings: [for, severity]
    values: host.rules.checks.containerd_restart_pending
  NvidiaHostContainerdRuntimeMissing:
    labels: {check: containerd_runtime_missing, severity: critical}
    settings: [for, severity]
    values: host.rules.checks.containerd_runtime_missing
  NvidiaHostContainerdTemplateBare:
    labels: {check: containerd_template_bare, severity: critical}
    settings: [for, severity]
    values: host.rules.checks.containerd_template_bare
  NvidiaHostDevCharLinksMissing:
    labels: {check: dev_char_links_missing, severity: warning}
    settings: [for, severity]
    values: host.rules.checks.dev_char_links_missing
  NvidiaHostDriverFilesMissing:
    labels: {check: driver_files_missing, severity: critical}
    settings: [for, severity]
    values: host.rules.checks.driver_files_missing
  NvidiaHostDriverNotExpected:
    labels: {check: driver_not_expected, severity: warning}
    settings: [for, severity]
    values: host.rules.checks.driver_not_expected
  NvidiaHostDriverNotLoaded:
    labels: {check: driver_not_loaded, severity: critical}
    settings: [for, severity]
    values: host.rules.checks.driver_not_loaded
  NvidiaHostDriverUnsupported:
    labels: {check: driver_unsupported, severity: critical}
    settings: [for, severity]
    values: host.rules.checks.driver_unsupported
  NvidiaHostDriverVersionMismatch:
    labels: {check: driver_version_mismatch, severity: critical}
    settings: [for, severity]
    values: host.rules.checks.driver_version_mismatch
  NvidiaHostExporterDown:
    labels: {severity: warning}
    settings: [for, severity]
    values: host.rules.hostExporterDown
  NvidiaHostFabricManagerDown:
    labels: {check: fabric_manager_down, severity: critical}
    settings: [for, severity]
    values: host.rules.checks.fabric_manager_down
  NvidiaHostFabricManagerMismatch:
    labels: {check: fabric_manager_mismatch, severity: critical}
    settings: [for, severity]
    values: host.rules.checks.fabric_manager_mismatch
  NvidiaHostFabricManagerMissing:
    labels: {check: fabric_manager_missing, severity: critical}
    settings: [for, severity]
    values: host.rules.checks.fabric_manager_missing
  NvidiaHostFabricNotReady:
    labels: {check: fabric_not_ready, severity: critical}
    settings: [for, severity]
    values: host.rules.checks.fabric_not_ready
  NvidiaHostGpuMissing:
    labels: {check: gpu_missing, severity: critical}
    settings: [for, severity]
    values: host.rules.checks.gpu_missing
  NvidiaHostGpuNeedsReboot:
    labels: {check: gpu_needs_reboot, severity: critical}
    settings: [for, severity]
    values: host.rules.checks.gpu_needs_reboot
  NvidiaHostGpuNeedsReplacement:
    labels: {check: gpu_needs_replacement, severity: critical}
    settings: [for, severity]
    values: host.rules.checks.gpu_needs_replacement
  NvidiaHostGpuNeedsReset:
    labels: {check: gpu_needs_reset, severity: critical}
    settings: [for, severity]
    values: host.rules.checks.gpu_needs_reset
  NvidiaHostKernelFault:
    labels: {severity: warning}
    settings: [severity]
    values: host.rules.kernelFault
  NvidiaHostKernelLogUnreadable:
    labels: {severity: warning}
    settings: [for, severity]
    values: host.rules.kernelLogUnreadable
  NvidiaHostNextBootWithoutDriver:
    labels: {check: next_boot_without_driver, severity: warning}
    settings: [for, severity]
    values: host.rules.checks.next_boot_without_driver
  NvidiaHostNouveauBound:
    labels: {check: nouveau_bound, severity: critical}
    settings: [for, severity]
    values: host.rules.checks.nouveau_bound
  NvidiaHostPackagesBroken:
    labels: {check: packages_broken, severity: warning}
    settings: [for, severity]
    values: host.rules.checks.packages_broken
  NvidiaHostToolkitMissing:
    labels: {check: toolkit_missing, severity: critical}
    settings: [for, severity]
    values: host.rules.checks.toolkit_missing
  NvidiaHostToolkitNotExpected:
    labels: {check: toolkit_not_expected, severity: warning}
    settings: [for, severity]
    values: host.rules.checks.toolkit_not_expected
  NvidiaHostToolkitVersionMismatch:
    labels: {check: toolkit_version_mismatch, severity: warning}
    settings: [for, severity]
    values: host.rules.checks.toolkit_version_mismatch
  NvidiaRemediatorAwaitingApproval:
    labels: {severity: warning}
    settings: [severity]
    values: remediator.rules.awaitingApproval
  NvidiaRemediatorDown:
    labels: {severity: warning}
    settings: [for, severity]
    values: remediator.rules.down
  NvidiaRemediatorFleetStopped:
    labels: {severity: critical}
    settings: [severity]
    values: remediator.rules.fleetStopped
  NvidiaRemediatorQuarantined:
    labels: {severity: critical}
    settings: [severity]
    values: remediator.rules.quarantined
  NvidiaRemediatorRejectsNotifications:
    labels: {severity: warning}
    settings: [severity]
    values: remediator.rules.rejectsNotifications
  NvidiaRemediatorRepairFailed:
    labels: {severity: critical}
    settings: [severity]
    values: remediator.rules.failed
  NvidiaRemediatorStuck:
    labels: {severity: warning}
    settings: [severity, thresholdSeconds]
    values: remediator.rules.stuck
  NvidiaSwitchFatalError:
    labels: {severity: critical}
    settings: [severity]
    values: host.rules.sxidFatal
plain:
  NvidiaFleetVersionSpread: {severity: warning}
  NvidiaGpuExporterCollectionFailing: {severity: warning}
  NvidiaGpuExporterCollectionSlow: {severity: warning}
  NvidiaGpuExporterCollectionStale: {severity: warning}
  NvidiaGpuFabricUnhealthy: {severity: critical}
  NvidiaGpuLost: {severity: critical}
  NvidiaGpuMetricsMissing: {severity: warning}
  NvidiaGpuNvlinkDown: {severity: warning}
  NvidiaGpuPcieLinkNarrow: {severity: warning}
  NvidiaGpuPowerBrake: {severity: warning}
  NvidiaGpuRecoveryActionNeeded: {severity: critical}
  NvidiaGpuRetiredPagesPending: {severity: warning}
  NvidiaGpuRowRemapFailure: {severity: critical}
  NvidiaGpuRowRemapPending: {severity: warning}
  NvidiaGpuThermalSlowdown: {severity: warning}
  NvidiaGpuUncorrectableEccErrors: {severity: critical}
  NvidiaGpuXidCritical: {severity: critical}
  NvidiaGpuXidWarning: {severity: warning}
  NvidiaHostCdiStale: {check: cdi_stale, severity: critical}
  NvidiaHostCheckUnknown: {severity: warning}
  NvidiaHostContainerdRestartPending: {check: containerd_restart_pending, severity: warning}
  NvidiaHostContainerdRuntimeMissing: {check: containerd_runtime_missing, severity: critical}
  NvidiaHostContainerdTemplateBare: {check: containerd_template_bare, severity: critical}
  NvidiaHostDevCharLinksMissing: {check: dev_char_links_missing, severity: warning}
  NvidiaHostDriverFilesMissing: {check: driver_files_missing, severity: critical}
  NvidiaHostDriverNotExpected: {check: driver_not_expected, severity: warning}
  NvidiaHostDriverNotLoaded: {check: driver_not_loaded, severity: critical}
  NvidiaHostDriverUnsupported: {check: driver_unsupported, severity: critical}
  NvidiaHostDriverVersionMismatch: {check: driver_version_mismatch, severity: critical}
  NvidiaHostExporterDown: {severity: warning}
  NvidiaHostFabricManagerDown: {check: fabric_manager_down, severity: critical}
  NvidiaHostFabricManagerMismatch: {check: fabric_manager_mismatch, severity: critical}
  NvidiaHostFabricManagerMissing: {check: fabric_manager_missing, severity: critical}
  NvidiaHostFabricNotReady: {check: fabric_not_ready, severity: critical}
  NvidiaHostGpuMissing: {check: gpu_missing, severity: critical}
  NvidiaHostGpuNeedsReboot: {check: gpu_needs_reboot, severity: critical}
  NvidiaHostGpuNeedsReplacement: {check: gpu_needs_replacement, severity: critical}
  NvidiaHostGpuNeedsReset: {check: gpu_needs_reset, severity: critical}
  NvidiaHostKernelFault: {severity: warning}
  NvidiaHostKernelLogUnreadable: {severity: warning}
  NvidiaHostNextBootWithoutDriver: {check: next_boot_without_driver, severity: warning}
  NvidiaHostNouveauBound: {check: nouveau_bound, severity: critical}
  NvidiaHostPackagesBroken: {check: packages_broken, severity: warning}
  NvidiaHostToolkitMissing: {check: toolkit_missing, severity: critical}
  NvidiaHostToolkitNotExpected: {check: toolkit_not_expected, severity: warning}
  NvidiaHostToolkitVersionMismatch: {check: toolkit_version_mismatch, severity: warning}
  NvidiaSwitchFatalError: {severity: critical}
