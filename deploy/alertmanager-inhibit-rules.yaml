# Generated from the Helm chart by `make generate`. See docs/alerts.md.
inhibit_rules:
- source_matchers:
  - alertname="NvidiaGpuNodeUnhealthy"
  target_matchers:
  - alertname=~"Nvidia(Gpu|Host|Switch).+"
  - alertname!="NvidiaGpuNodeUnhealthy"
  - severity=~"critical|warning"
  equal:
  - node
  - namespace
  - cluster
- source_matchers:
  - alertname="NvidiaGpuNodeDegraded"
  target_matchers:
  - alertname=~"NvidiaGpuExporterCollectionFailing|NvidiaGpuExporterCollectionStale|NvidiaGpuXidWarning|NvidiaHostKernelFault|NvidiaGpuRowRemapPending|NvidiaGpuRetiredPagesPending"
  - severity="warning"
  equal:
  - node
  - namespace
  - cluster
- source_matchers:
  - alertname="NvidiaFleetRdmaPortsDown"
  target_matchers:
  - alertname=~"NvidiaHostRdmaPortDown"
  equal:
  - namespace
  - cluster
- source_matchers:
  - alertname="NvidiaRemediatorFleetStopped"
  target_matchers:
  - alertname=~"NvidiaRemediatorStuck"
  equal:
  - namespace
  - cluster
