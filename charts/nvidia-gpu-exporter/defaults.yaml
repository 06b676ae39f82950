# Generated from values.yaml by `make generate`. Editing this file configures nothing.
# These are the defaults that `null` or `helm upgrade --reuse-values` can withhold; see templates/_values.tpl.
image:
  repository: nvidia-gpu-exporter
  pullPolicy: IfNotPresent
port: 9835
telemetryPath: /metrics
log:
  level: info
  format: logfmt
nvidiaVisibleDevices: all
nvidiaDriverCapabilities: utility
computeApps:
  enabled: false
nvlink:
  perLink: true
hostPort:
  enabled: false
  port: 9835
serviceAccount:
  create: true
service:
  enabled: true
  type: ClusterIP
  port: 9835
serviceMonitor:
  enabled: false
podMonitor:
  enabled: false
prometheusRule:
  enabled: false
  xidCritical:
    enabled: true
    codes:
    - 48
    - 62
    - 64
    - 74
    - 79
    - 95
    - 119
    - 120
  xidWarning:
    enabled: true
    codes:
    - 94
grafanaDashboard:
  enabled: false
  label: grafana_dashboard
  labelValue: '1'
test:
  image:
    repository: busybox
    tag: '1.38'
    pullPolicy: IfNotPresent
host:
  enabled: true
  port: 9836
  hostNetwork: false
  disabledChecks: []
  ignoredDevices: []
  expect:
    rdmaPorts: 0
    rdmaRate: 0
    pcieWidth: 0
    gpudirect: false
  bmc:
    enabled: false
    command: chroot /host ipmitool
  extraArgs: []
  volumes: []
  volumeMounts: []
  resources:
    requests:
      cpu: 10m
      memory: 48Mi
  podLabels: {}
  podAnnotations: {}
  nodeSelector: {}
  affinity: {}
  tolerations: []
  podResources:
    enabled: false
    path: /var/lib/kubelet/pod-resources
  devicePlugins: []
  devicePluginImages: {}
  runtimeClasses: []
  rules:
    docsUrl: ''
    kubectl: true
    nodeUnhealthy:
      enabled: true
    nodeDegraded:
      enabled: true
    keepLabels:
    - namespace
    - cluster
    inhibit:
      enabled: false
      additionalLabels: {}
    checks: {}
    gpuLost:
      enabled: true
    fabricUnhealthy:
      enabled: true
    nvlinkDown:
      enabled: true
    pcieLinkNarrow:
      enabled: true
    nvlinkMissing:
      enabled: true
    nvlinkErrors:
      enabled: true
      crcPerSecond: 100
    pcieReplays:
      enabled: true
    memoryBeyondRepair:
      enabled: true
    inforomCorrupt:
      enabled: true
    hardwareSlowdown:
      enabled: true
    thermalMarginLow:
      enabled: true
    slowerThanSiblings:
      enabled: true
    hotterThanSiblings:
      enabled: true
    settingsDiffer:
      enabled: true
    allocatedButIdle:
      enabled: false
    gpuMetricsMissing:
      enabled: true
    hostExporterDown:
      enabled: true
    checkUnknown:
      enabled: true
    checkWarning:
      enabled: true
    kernelLogUnreadable:
      enabled: true
    kernelFault:
      enabled: true
    sxidFatal:
      enabled: true
    fleetRdmaPortsDown:
      enabled: true
      minNodes: 4
    guardRepairFailed:
      enabled: true
    guardRefused:
      enabled: true
    guardStuck:
      enabled: true
    guardWaiting:
      enabled: true
    ipmiFanFailed:
      enabled: false
    ipmiPowerSupplyFailed:
      enabled: false
    reliability:
      enabled: true
    versionSpread:
      enabled: true
      maxVersions: 1
remediator:
  enabled: false
  dryRun: false
  fenceOnly: false
  policy:
    automatic: false
    repairs:
      driver_load: auto
      driver_build: auto
      driver_install: approve
      nouveau: auto
      fabric_manager: auto
      reboot: approve
      operator_driver: approve
      driver_reload: auto
      boot_setup: auto
      toolkit: auto
      toolkit_drain: auto
      toolkit_config: auto
      cdi: auto
      dev_char_links: auto
      containerd: auto
      operator_toolkit: auto
      docker: auto
      docker_restart: approve
      oci_hook: auto
      crio: auto
      operator_validator: auto
      device_plugin: auto
      quarantine: auto
      gpu_reset: auto
    fence:
      enabled: true
      maxNodes: 20%
      extraChecks: []
    maxDisrupted: 1
    maxInPlace: 5
    windows: []
    timeZone: UTC
    attempts: 2
    retryAfter: 5m
    stopAfterFailures: 2
    rebootOnlyControlPlane: false
    kuredDaemonSet: kured
    drain:
      waitForJobs: 24h
      force: false
      deleteEmptyDirData: false
    timeouts:
      agent: 15m
      drain: 30m
      repair: 1h
      verify: 10m
      driverPod: 30m
    repeatOffenders:
      limit: 2
      period: 7d
    validation:
      gpuTest:
        enabled: false
        duration: 1m
      pod:
        spec: {}
        labels: {}
        annotations: {}
        timeout: 30m
    handOver:
      enabled: false
      maxPerDay: 2
      after: 15m
      labels: {}
      annotations: {}
      condition:
        type: ''
        status: true
        reason: GpuUnrecoverable
    retention: 7d
  webhook:
    existingSecret: ''
    tlsSecret: ''
  alertmanager:
    urls: []
    existingSecret: ''
    matchers: []
  alertmanagerConfig:
    enabled: true
    webhookRoute: false
    additionalLabels: {}
  networkPolicy:
    enabled: true
    from: []
  controller:
    replicas: 1
    resources:
      requests:
        cpu: 20m
        memory: 128Mi
    podLabels: {}
    podAnnotations: {}
    nodeSelector: {}
    affinity: {}
    tolerations: []
  agent:
    extraArgs: []
    extraEnv: []
    resources:
      requests:
        cpu: 10m
        memory: 96Mi
  rules:
    awaitingApproval:
      enabled: true
    stuck:
      enabled: true
      thresholdSeconds: 14400
    refused:
      enabled: true
    failed:
      enabled: true
    quarantined:
      enabled: true
    fenceFull:
      enabled: true
    handOverStuck:
      enabled: true
    fleetStopped:
      enabled: true
    down:
      enabled: true
    cannotReadAlerts:
      enabled: true
    rejectsNotifications:
      enabled: true
waitForGpu:
  enabled: false
