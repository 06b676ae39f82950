# Recorded from release 0.1.0. Do not edit.
checks: [driver_not_loaded, driver_version_mismatch, driver_files_missing, driver_unsupported, driver_not_expected, next_boot_without_driver,
  nouveau_bound, packages_broken, toolkit_missing, toolkit_version_mismatch, toolkit_not_expected, cdi_stale, dev_char_links_missing,
  containerd_runtime_missing, containerd_template_bare, containerd_restart_pending, fabric_manager_missing, fabric_manager_mismatch,
  fabric_manager_down, fabric_not_ready, gpu_missing, gpu_needs_reset, gpu_needs_reboot, gpu_needs_replacement]
repairs: [cdi, dev_char_links, toolkit, containerd, driver_load, driver_build, driver_install, driver_reload, nouveau,
  fabric_manager, gpu_reset, reboot, quarantine]
