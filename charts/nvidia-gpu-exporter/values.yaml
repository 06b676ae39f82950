# -- RuntimeClass that gives the gpu pods their GPUs, usually `nvidia`. Leave it empty only where NVIDIA's is the nodes' default runtime; otherwise the pods start, see no GPU and report `nvidia_smi_last_collect_success 0`
runtimeClassName: ""

image:
  # -- Where you pushed the image. A chart published by the release workflow has its own image filled in
  repository: nvidia-gpu-exporter
  # -- Image tag. Empty means the chart's `appVersion`
  tag: ""
  # -- When to pull the image
  pullPolicy: IfNotPresent

# -- Pull secrets for every pod, that of `helm test` included
imagePullSecrets: []
# -- Replaces the chart's name in names and labels
nameOverride: ""
# -- Replaces the whole name of the release's objects
fullnameOverride: ""

# -- Port that the gpu pods listen on
port: 9835
# -- URL path of the metrics, in both pods
telemetryPath: /metrics

log:
  # -- `debug`, `info`, `warn` or `error`
  level: info
  # -- `logfmt` or `json`
  format: logfmt

# -- GPUs that the NVIDIA runtime shows the gpu pod. None is reserved: the pod requests no `nvidia.com/gpu`
nvidiaVisibleDevices: all
# -- Parts of the driver that the NVIDIA runtime mounts. `utility` is NVML and `nvidia-smi`
nvidiaDriverCapabilities: utility
# -- A command, with any arguments, that answers like `nvidia-smi`. Changing it selects the `exec` backend
nvidiaSmiCommand: nvidia-smi
# -- `nvidia-smi` fields to export. `AUTO` is all that the driver has
queryFieldNames: [AUTO]
# -- Fields to leave out. `*` matches any text
queryFieldNamesExclude: []

computeApps:
  # -- Export `nvidia_smi_compute_app_*`, one short-lived series per process. Needs `hostPID` to see other pods
  enabled: false

nvlink:
  # -- Export series for each NVLink: 576 on an HGX H100 node. Off, each GPU has totals, and an alert names no link
  perLink: true

# -- More flags for the gpu pods' exporter, such as `--collect.interval=30s`
extraArgs: []
# -- More environment variables for the gpu pods' exporter
extraEnv: []
# -- Volumes of the gpu pods
volumes: []
# -- Volume mounts of the gpu pods' exporter
volumeMounts: []

# -- Let the gpu pods see every process on the node, for `computeApps`. The `baseline` Pod Security Standard forbids it
hostPID: false
# -- Put the gpu pods on the node's network, keeping cluster DNS. The `baseline` Pod Security Standard forbids it
hostNetwork: false

hostPort:
  # -- Publish the gpu pods' port on the node. The `baseline` Pod Security Standard forbids it
  enabled: false
  # -- The port on the node
  port: 9835

# -- Security context of the gpu pods
podSecurityContext: {}
# -- Security context of the gpu pods' exporter. Empty gives one that meets the `restricted` Pod Security Standard; yours replaces that whole. A `privileged` one runs as root unless you name a user
securityContext: {}

# -- Resources of the gpu pods' exporter. There is no limit, since NVML's share depends on the driver and the GPUs
resources:
  requests:
    cpu: 10m
    memory: 96Mi

# -- Liveness probe of the gpu pods. It passes whatever the GPUs do, so that a fault stays visible. `null` removes it
# @default -- `GET /-/healthy`
livenessProbe:
  httpGet:
    path: /-/healthy
    port: http

# -- Readiness probe of the gpu pods. `null` removes it
# @default -- `GET /-/ready`
readinessProbe:
  httpGet:
    path: /-/ready
    port: http

# -- More labels on the gpu pods
podLabels: {}
# -- Annotations on the gpu pods
podAnnotations: {}

# -- Nodes to run on. Add your GPU label, such as `nvidia.com/gpu.present: "true"`. Your keys are added to the default; `null` removes it
nodeSelector:
  kubernetes.io/os: linux
# -- Affinity of the pods. The chart adds that the gpu pods leave a node while the GPU Operator upgrades its driver or changes MIG
affinity: {}
# -- Tolerations of the pods. Without one for their taint, tainted GPU nodes go unmonitored
tolerations: []
# -- Priority class of the gpu and host pods
priorityClassName: ""

# -- How both DaemonSets roll out. On a large fleet raise `maxUnavailable`, to `10%` say
updateStrategy:
  type: RollingUpdate
  rollingUpdate:
    maxUnavailable: 1
# -- Revisions of each DaemonSet to keep. Empty leaves it to Kubernetes
revisionHistoryLimit: ""

# -- Mount an API token into the gpu and host pods. The exporter needs none; an injected sidecar may
automountServiceAccountToken: false

serviceAccount:
  # -- Create the pods' ServiceAccount. It is given no rights
  create: true
  # -- Its name. Empty means the release's full name, or `default` when none is created
  name: ""
  # -- Its annotations
  annotations: {}

service:
  # -- Create a Service for the gpu pods, and a headless one for the host pods. `serviceMonitor` and `helm test` use them
  enabled: true
  # -- Type of the gpu pods' Service
  type: ClusterIP
  # -- Its port
  port: 9835
  # -- Its node port, for the types `NodePort` and `LoadBalancer`. Empty lets Kubernetes choose
  nodePort: ""
  # -- Its annotations
  annotations: {}

serviceMonitor:
  # -- Create ServiceMonitors for the Prometheus Operator. They add the `node` label
  enabled: false
  # -- Labels by which your Prometheus selects them, such as `release: kube-prometheus-stack`
  additionalLabels: {}
  # -- Time between scrapes
  interval: 15s
  # -- Time allowed for a scrape. Empty leaves it to Prometheus
  scrapeTimeout: ""
  # -- `http` or `https`. This and the next two reach the host pods only if `host.extraArgs` has `--web.config.file`
  scheme: http
  # -- TLS settings for scrapes
  tlsConfig: {}
  # -- File in the Prometheus pod that holds a bearer token for scrapes
  bearerTokenFile: ""
  # -- Relabelling of the targets of both pods, after `node` is set
  relabelings: []
  # -- Relabelling of the samples of both pods
  metricRelabelings: []

podMonitor:
  # -- Create PodMonitors in place of ServiceMonitors. They add the `node` label
  enabled: false
  # -- Labels by which your Prometheus selects them
  additionalLabels: {}
  # -- Time between scrapes
  interval: 15s
  # -- Time allowed for a scrape. Empty leaves it to Prometheus
  scrapeTimeout: ""
  # -- Relabelling of the targets of both pods, after `node` is set
  relabelings: []
  # -- Relabelling of the samples of both pods
  metricRelabelings: []

prometheusRule:
  # -- Create the alerts as a PrometheusRule. First keep the pods off nodes without GPUs, where collection always fails. Turn it on in one release only
  enabled: false
  # -- Labels by which your Prometheus selects it
  additionalLabels: {}
  collectionFailing:
    # -- Alert when collections keep failing
    enabled: true
    # -- For how long
    for: 10m
    # -- With this severity
    severity: warning
  collectionStale:
    # -- Alert when the last good collection is old
    enabled: true
    # -- How old
    thresholdSeconds: 300
    # -- With this severity
    severity: warning
  collectionSlow:
    # -- Alert on ten minutes of slow collections, which often come before a hung driver
    enabled: true
    # -- How slow
    thresholdSeconds: 5
  recoveryAction:
    # -- Alert when the driver (570 or later) asks for a reset, a drain or a reboot
    enabled: true
  xidCritical:
    # -- Alert on an Xid that calls for a reset or a reboot
    enabled: true
    # -- Those Xids
    codes: [48, 62, 64, 74, 79, 95, 119, 120]
  xidWarning:
    # -- Alert on an Xid that calls for restarting the application
    enabled: true
    # -- Those Xids. None may also be critical
    codes: [94]
  uncorrectableEcc:
    # -- Alert on uncorrectable memory errors since the last reset
    enabled: true
  rowRemapFailure:
    # -- Alert when a memory row could not be remapped, which is grounds for replacement
    enabled: true
  rowRemapPending:
    # -- Alert when a row remap needs a reset
    enabled: true
  retiredPagesPending:
    # -- Alert when a page retirement needs a reboot (GPUs before Ampere)
    enabled: true
  thermalSlowdown:
    # -- Alert on five minutes of hardware thermal throttling
    enabled: true
  swThermalSlowdown:
    # -- Alert on thirty minutes of throttling by the driver, which is normal for desktop and laptop GPUs
    enabled: false
  powerBrake:
    # -- Alert on five minutes of the external power brake, a fault in the power supply
    enabled: true
  temperatureHigh:
    # -- Alert on ten minutes above a core temperature. The right one depends on the GPU
    enabled: false
    # -- That temperature
    thresholdCelsius: 85
  gpuMissing:
    # -- Alert when a target has fewer GPUs than at some time in the last six hours. Needs an `instance` label that survives restarts
    enabled: false

grafanaDashboard:
  # -- Put the dashboards in a ConfigMap for Grafana's sidecar
  enabled: false
  # -- The label that the sidecar looks for
  label: grafana_dashboard
  # -- That label's value
  labelValue: "1"
  # -- Annotations on the ConfigMap, such as the sidecar's folder
  annotations: {}

test:
  image:
    # -- Image with busybox's commands, for `helm test`
    repository: busybox
    # -- Its tag
    tag: "1.38"
    # -- When to pull it
    pullPolicy: IfNotPresent

# `make generate` copies all that follows into defaults.yaml. Here, `null` brings a default back rather than removing it.
host:
  # -- Run the host pods, which report driver, toolkit and containerd faults and the kernel's Xids. They need a namespace at the `privileged` Pod Security level; without them the chart meets `restricted`
  enabled: true
  # -- Port that the host pods listen on
  port: 9836
  # -- Put the host pods on the node's network
  hostNetwork: false
  # -- Checks to switch off, such as `[cdi_stale]`. They are then neither run, alerted nor repaired
  disabledChecks: []
  # -- NICs, PCI addresses, drives, mount points or BMC sensors whose faults to ignore, such as `[mlx5_9]`
  ignoredDevices: []
  expect:
    # -- How many RDMA ports each GPU node should have active. With 0, only a port that shows signs of use is expected
    rdmaPorts: 0
    # -- The rate in Gb/s that those ports should reach. With 0, a port is compared with its peers
    rdmaRate: 0
    # -- How many PCIe lanes each GPU should have. With 0, a link is compared with its siblings
    pcieWidth: 0
    # -- Fail, rather than warn, on what keeps GPUDirect RDMA from working
    gpudirect: false
  bmc:
    # -- Ask each node's BMC for its fans and power supplies. This makes the host pods' exporter privileged
    enabled: false
    # -- How to run ipmitool, which the image lacks. The default runs the node's own
    command: chroot /host ipmitool
  # -- More flags for the host pods' exporter, such as `--expect.gpus=8`
  extraArgs: []
  # -- More volumes for the host pods
  volumes: []
  # -- More volume mounts for the host pods' exporter
  volumeMounts: []
  # -- Resources of the host pods' exporter
  resources:
    requests:
      cpu: 10m
      memory: 48Mi
  # -- More labels on the host pods
  podLabels: {}
  # -- Annotations on the host pods
  podAnnotations: {}
  # -- Replaces `nodeSelector` for the host pods, unless empty
  nodeSelector: {}
  # -- Replaces `affinity` for the host pods, unless empty
  affinity: {}
  # -- Replaces `tolerations` for the host pods, unless empty
  tolerations: []
  podResources:
    # -- Ask the kubelet which pods hold which GPUs. The gpu pods then mount its socket and run as uid 0, which `restricted` and `baseline` forbid
    enabled: false
    # -- The directory of the kubelet's pod-resources socket
    path: /var/lib/kubelet/pod-resources
  # -- Vendors whose own device plugin to run, of `nvidia`, `amd` and `intel`, each on the nodes labelled `nvidia-gpu-exporter.io/vendor.<name>=true`
  devicePlugins: []
  # -- Images to use in place of the pinned ones, by vendor: `amd: mirror.example/rocm/k8s-device-plugin:1.31.0.9`
  devicePluginImages: {}
  # -- Vendors whose RuntimeClass to create. Only `nvidia` has one
  runtimeClasses: []
  rules:
    # -- Address of the published `docs/` folder, to give alerts a `runbook_url`
    docsUrl: ""
    # -- Give `kubectl` commands in the alerts' descriptions. Turn it off to render the rules for machines outside Kubernetes
    kubectl: true
    nodeUnhealthy:
      # -- Raise one summary for a node that has any critical alert, with one action and the affected pods
      enabled: true
    nodeDegraded:
      # -- Raise one summary for a node that has only the warnings of a memory or driver fault
      enabled: true
    # -- Labels that the summaries keep besides `node`. Add any target label that your routes match
    keepLabels: [namespace, cluster]
    inhibit:
      # -- Send a node's summary in place of its alerts, by an AlertmanagerConfig with inhibit rules and no route. First see that your routes take the summaries to people
      enabled: false
      # -- Labels for Alertmanager's `alertmanagerConfigSelector`, besides those of `remediator.alertmanagerConfig`
      additionalLabels: {}
    # -- Changes to the alert of a check, by its name: `cdi_stale: {enabled: false}`. These and the rules below also take `for` and `severity`
    checks: {}
    gpuLost:
      # -- Alert when a GPU stops answering the driver
      enabled: true
    fabricUnhealthy:
      # -- Alert when a GPU's NVLink fabric is not ready, or unhealthy
      enabled: true
    nvlinkDown:
      # -- Alert when an NVLink that was up goes down
      enabled: true
    pcieLinkNarrow:
      # -- Alert when a busy GPU has fewer PCIe lanes than its siblings, or than it had before
      enabled: true
    nvlinkMissing:
      # -- Alert when a GPU has fewer NVLinks up than it should, even since the boot
      enabled: true
    nvlinkErrors:
      # -- Alert when an NVLink keeps making errors
      enabled: true
      # -- How many CRC or symbol errors a second are too many
      crcPerSecond: 100
    pcieReplays:
      # -- Alert when a GPU keeps resending PCIe packets
      enabled: true
    memoryBeyondRepair:
      # -- Alert when a GPU meets NVIDIA's SRAM threshold for replacement, or has unrepairable memory
      enabled: true
    inforomCorrupt:
      # -- Alert when a GPU's InfoROM is corrupt
      enabled: true
    hardwareSlowdown:
      # -- Alert when a GPU's hardware slows it down without giving a reason
      enabled: true
    thermalMarginLow:
      # -- Alert when a GPU stays at or above its highest operating temperature
      enabled: true
    slowerThanSiblings:
      # -- Alert when a busy GPU's clock stays far below its siblings'
      enabled: true
    hotterThanSiblings:
      # -- Alert when a busy GPU stays far hotter than its siblings
      enabled: true
    settingsDiffer:
      # -- Alert when a GPU's VBIOS, ECC mode or power limit is not that of its siblings
      enabled: true
    allocatedButIdle:
      # -- Alert when a pod has held a GPU for two hours without using it. Needs `host.podResources.enabled`
      enabled: false
    gpuMetricsMissing:
      # -- Alert when GPUs are on the bus but the node serves no device metrics
      enabled: true
    hostExporterDown:
      # -- Alert when a host pod stops answering
      enabled: true
    checkUnknown:
      # -- Alert when a check has had no verdict for an hour
      enabled: true
    checkWarning:
      # -- Raise an `info` alert when a check has passed with a warning for an hour
      enabled: true
    kernelLogUnreadable:
      # -- Alert when the kernel log cannot be read, so that Xids go unseen
      enabled: true
    kernelFault:
      # -- Alert when the driver logs a fault that has no Xid
      enabled: true
    sxidFatal:
      # -- Alert when an NVSwitch logs a fatal error
      enabled: true
    fleetRdmaPortsDown:
      # -- Alert once for the fleet when several nodes lose an RDMA port together
      enabled: true
      # -- How many nodes it takes
      minNodes: 4
    guardRepairFailed:
      # -- Alert when a repair by a host's own guard has failed
      enabled: true
    guardRefused:
      # -- Alert when the guard will not repair a fault
      enabled: true
    guardStuck:
      # -- Alert when it has been repairing for two hours, or waiting that long for something other than jobs
      enabled: true
    guardWaiting:
      # -- Alert when it has waited a day for jobs, a window or someone else's drain
      enabled: true
    ipmiFanFailed:
      # -- Alert on a failed fan of any server that your ipmi_exporter scrapes
      enabled: false
    ipmiPowerSupplyFailed:
      # -- The same for a power supply
      enabled: false
    reliability:
      # -- Record the availability of each node's GPUs, for the reliability dashboard
      enabled: true
    versionSpread:
      # -- Alert when the fleet has run too many driver or toolkit versions for a day
      enabled: true
      # -- How many are fine
      maxVersions: 1

remediator:
  # -- Repair the nodes that alerts name. It adds a controller, and a privileged agent to the host pods; read docs/remediator.md first
  enabled: false
  # -- Only record what would be done
  dryRun: false
  # -- Keep new work off faulty nodes, and repair nothing
  fenceOnly: false
  policy:
    # -- Treat every `approve` under `repairs` as `auto`. One that is `off` stays off
    automatic: false
    # BEGIN repairs: written by `make generate`
    # -- `auto`, `approve` or `off` for each kind of repair. A plan takes the strictest of its kinds
    # @default -- `driver_install: approve`, `reboot: approve`, `operator_driver: approve`, `docker_restart: approve`; the rest are `auto`
    repairs:
      driver_load: auto  # Load the driver
      driver_build: auto  # Install a kernel's headers, and build the module with DKMS
      driver_install: approve  # Install or reinstall the driver
      nouveau: auto  # Blacklist nouveau, and rebuild the initramfs
      fabric_manager: auto  # Install or restart Fabric Manager
      reboot: approve  # Reboot the node
      operator_driver: approve  # Restart the GPU Operator's driver pod
      driver_reload: auto  # Reload the driver
      boot_setup: auto  # Restore device nodes, modules, MIG instances or the licence daemon
      toolkit: auto  # Install or align the container toolkit
      toolkit_drain: auto  # Install or align the container toolkit while containers depend on its legacy hook
      toolkit_config: auto  # Correct the container toolkit's config.toml
      cdi: auto  # Regenerate the CDI spec, and remove any second one
      dev_char_links: auto  # Create the links in /dev/char, and a udev rule that keeps them
      containerd: auto  # Correct containerd's config and restart it
      operator_toolkit: auto  # Restart the GPU Operator's toolkit pod, which restarts containerd
      docker: auto  # Correct Docker's config, and keep its containers running
      docker_restart: approve  # Restart Docker, which stops its containers
      oci_hook: auto  # Correct or remove NVIDIA's OCI hook
      crio: auto  # Correct CRI-O's config and restart it
      operator_validator: auto  # Restart the GPU Operator's validator
      device_plugin: auto  # Restart the device plugin
      quarantine: auto  # Keep the node out of service
      gpu_reset: auto  # Reset a GPU
    # END repairs
    fence:
      # -- Taint a node as soon as its agent confirms a fault that would break new GPU work
      enabled: true
      # -- How many nodes may be fenced at once: a number, or a percentage of the GPU nodes
      maxNodes: 20%
      # -- Checks that only alert by default, and should fence the node too
      extraChecks: []
    # -- How many nodes may be cordoned for a repair at once: a number, or a percentage of the GPU nodes such as `5%`
    maxDisrupted: 1
    # -- How many repairs that disrupt nothing may run at once
    maxInPlace: 5
    # -- When disruptive repairs may begin, such as `[{days: [sat, sun], start: "22:00", end: "06:00"}]`. Empty is always
    windows: []
    # -- The windows' time zone
    timeZone: UTC
    # -- Attempts for one fault on one node in 24 hours, before a person is needed
    attempts: 2
    # -- Pause before a repair that failed is tried again
    retryAfter: 5m
    # -- How many nodes may fail in a row before the fleet is paused
    stopAfterFailures: 2
    # -- Allow a reboot of the cluster's only control-plane node
    rebootOnlyControlPlane: false
    # -- The name of kured's DaemonSet, in any namespace. No disruptive repair begins while its lock is held
    kuredDaemonSet: kured
    drain:
      # -- How long a deferrable repair waits for the node's jobs before it asks for approval to evict them
      waitForJobs: 24h
      # -- Evict pods that no controller would make again. Disruption budgets hold all the same
      force: false
      # -- Evict pods that have an emptyDir on disk
      deleteEmptyDirData: false
    timeouts:
      # -- For the agent to answer
      agent: 15m
      # -- For a drain
      drain: 30m
      # -- For a repair, with its reboot
      repair: 1h
      # -- For the GPUs to be allocatable again
      verify: 10m
      # -- For the GPU Operator's driver pod, after a reboot or its restart. It is added to `repair` and `verify`
      driverPod: 30m
    repeatOffenders:
      # -- How many resets or reboots a GPU gets for faults of its own. At the next fault it is quarantined. 0 is no limit
      limit: 2
      # -- The time in which they are counted
      period: 7d
    validation:
      gpuTest:
        # -- After a drain or a reboot, give the node back only if the active GPU test passes; read docs/validation.md first
        enabled: false
        # -- How long it loads the GPUs. It is added to `timeouts.repair`
        duration: 1m
      pod:
        # -- The spec of a pod that must succeed on the node then, such as NCCL tests. It gets all the node's GPUs. Empty is none
        spec: {}
        # -- Its labels
        labels: {}
        # -- Its annotations
        annotations: {}
        # -- How long it may take, with the pull of its image
        timeout: 30m
    handOver:
      # -- Hand a node that cannot be repaired to whatever replaces nodes; read docs/hand-over.md first
      enabled: false
      # -- How many nodes may be handed over in any 24 hours
      maxPerDay: 2
      # -- How long a node stays as it is first, so that a person can step in
      after: 15m
      # -- Labels to set on the node
      labels: {}
      # -- Annotations to set on the node
      annotations: {}
      condition:
        # -- The type of a condition to set on the node. Empty is none
        type: ""
        # -- Its status
        status: true
        # -- Its reason
        reason: GpuUnrecoverable
    # -- How long finished GpuRepair objects are kept
    retention: 7d
  webhook:
    # -- A Secret of your own with the bearer token under `token`. Set it where Helm cannot look into the cluster, as under Argo CD
    existingSecret: ""
    # -- A Secret with `tls.crt`, `tls.key` and `ca.crt`, to serve the webhook over TLS
    tlsSecret: ""
  alertmanager:
    # -- Alertmanagers whose API to read, such as `http://alertmanager.monitoring:9093`. Empty is those of the Prometheus Operator
    urls: []
    # -- A Secret for those URLs, with `token`, or `username` and `password`, and any of `ca.crt`, `tls.crt` and `tls.key`
    existingSecret: ""
    # -- Read only the alerts that match all of these, such as `cluster="east"`
    matchers: []
  alertmanagerConfig:
    # -- Take the chart's alerts from the Prometheus Operator's Alertmanagers, where the cluster has them
    enabled: true
    # -- Have them call the webhook, instead of reading their API. The route that this adds takes the alerts from the root's receiver
    webhookRoute: false
    # -- Labels for Alertmanager's `alertmanagerConfigSelector`
    additionalLabels: {}
  networkPolicy:
    # -- Let only Alertmanager reach the webhook
    enabled: true
    # -- Who may reach it. Empty is any pod labelled `app.kubernetes.io/name: alertmanager`
    from: []
  controller:
    # -- Any number is safe: they need no leader
    replicas: 1
    # -- Resources of the controller
    resources:
      requests:
        cpu: 20m
        memory: 128Mi
    # -- More labels on the controller's pods
    podLabels: {}
    # -- Annotations on the controller's pods
    podAnnotations: {}
    # -- Node selector of the controller
    nodeSelector: {}
    # -- Replaces its preference for nodes without GPUs
    affinity: {}
    # -- More tolerations for the controller
    tolerations: []
  agent:
    # -- More flags for the agent, such as `--module=open`. It shares the `--expect.*` and `--host.*` flags of `host.extraArgs`, and `host.volumeMounts`
    extraArgs: []
    # -- More environment variables for the agent, such as a proxy's
    extraEnv: []
    # -- Resources of the agent. Repairs run on the host, outside them, but the GPU test runs within them
    resources:
      requests:
        cpu: 10m
        memory: 96Mi
  rules:
    awaitingApproval:
      # -- Alert when a repair waits for approval. These rules also take `for` and `severity`
      enabled: true
    stuck:
      # -- Alert when a repair stays in one phase
      enabled: true
      # -- For how long, in seconds
      thresholdSeconds: 14400
    refused:
      # -- Alert when a repair is refused, except in a dry run
      enabled: true
    failed:
      # -- Alert when a repair has failed
      enabled: true
    quarantined:
      # -- Alert when a node is quarantined
      enabled: true
    fenceFull:
      # -- Alert when faulty nodes stay open to new jobs, because the fence is at its cap
      enabled: true
    handOverStuck:
      # -- Alert when a node has waited six hours to be handed over, or to be replaced after that
      enabled: true
    fleetStopped:
      # -- Alert when failures have paused the fleet
      enabled: true
    down:
      # -- Alert when no controller is at work
      enabled: true
    cannotReadAlerts:
      # -- Alert when the controller can read no Alertmanager
      enabled: true
    rejectsNotifications:
      # -- Alert when the webhook refuses calls, as with a wrong token
      enabled: true

waitForGpu:
  # -- Restart a gpu pod's container until it has the GPUs' device files. Use it where the pod can start before whatever provides them, as with NRI or on GKE
  enabled: false
