version: 1
dryRun: true
automatic: true
repairs:
  cdi: approve
  dev_char_links: off
  toolkit: "off"
  containerd: approve
  driver_load: approve
  driver_build: approve
  driver_install: auto
  driver_reload: approve
  nouveau: off
  fabric_manager: approve
  gpu_reset: approve
  reboot: auto
  quarantine: approve
maxDisrupted: 5%
maxInPlace: 3
windows:
  - {days: [sat, Sunday], start: "22:00", end: "06:00"}
timeZone: Europe/Berlin
attempts: 3
stopAfterFailures: 4
rebootOnlyControlPlane: true
kuredDaemonSet: rebooter
drain: {waitForJobs: 2h, force: true, deleteEmptyDirData: true}
timeouts: {agent: 5m, drain: 45m, repair: 2h, verify: 20m}
retryAfter: 1m30s
retention: 30d
