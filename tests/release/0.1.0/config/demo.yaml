version: 1
gpus: 16
mig: [14, 15]
faults:
  - {kind: lost, gpu: 0, after: 20s, for: 15m}
  - {kind: hang, gpu: 1, after: 1h}
  - {kind: reset, gpu: 2}
  - {kind: xid, gpu: 3, xid: 94}
  - {kind: ecc, gpu: 4}
  - {kind: remap_pending, gpu: 5}
  - {kind: remap_failure, gpu: 6}
  - {kind: thermal, gpu: 7}
  - {kind: power_brake, gpu: 8}
  - {kind: fabric, gpu: 9}
  - {kind: nvlink, gpu: 10}
  - {kind: pcie, gpu: 11}
  - {kind: driver, after: 2h, for: 1m30s}
  - {kind: host, check: driver_version_mismatch, after: 1h}
  - {kind: host, check: driver_not_loaded, after: 1h}
  - {kind: host, check: driver_not_expected, after: 1h}
  - {kind: host, check: next_boot_without_driver, after: 1h}
  - {kind: host, check: packages_broken, after: 1h}
  - {kind: host, check: toolkit_version_mismatch, after: 1h}
  - {kind: host, check: cdi_stale, after: 1h}
  - {kind: host, check: dev_char_links_missing, after: 1h}
  - {kind: host, check: containerd_runtime_missing, after: 1h}
  - {kind: host, check: containerd_restart_pending, after: 1h}
  - {kind: host, check: fabric_manager_mismatch, after: 1h}
  - {kind: host, check: fabric_manager_down, after: 1h}
  - {kind: host, check: gpu_missing, after: 1h}
  - {kind: host, check: gpu_needs_reset, after: 1h}
  - {kind: host, check: gpu_needs_reboot, after: 1h}
