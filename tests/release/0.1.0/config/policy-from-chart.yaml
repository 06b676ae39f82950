{
  "attempts": 2,
  "automatic": false,
  "drain": {
    "deleteEmptyDirData": false,
    "force": false,
    "waitForJobs": "0s"
  },
  "dryRun": false,
  "kuredDaemonSet": "kured",
  "maxDisrupted": 1,
  "maxInPlace": 5,
  "rebootOnlyControlPlane": false,
  "repairs": {
    "cdi": "auto",
    "containerd": "auto",
    "dev_char_links": "auto",
    "driver_build": "auto",
    "driver_install": "approve",
    "driver_load": "auto",
    "driver_reload": "auto",
    "fabric_manager": "auto",
    "gpu_reset": "auto",
    "nouveau": "auto",
    "quarantine": "auto",
    "reboot": "approve",
    "toolkit": "auto"
  },
  "retention": "7d",
  "retryAfter": "5m",
  "stopAfterFailures": 2,
  "timeZone": "UTC",
  "timeouts": {
    "agent": "15m",
    "drain": "30m",
    "repair": "1h",
    "verify": "10m"
  },
  "version": 1,
  "windows": []
}
