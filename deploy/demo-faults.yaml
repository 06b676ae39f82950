# A bad day for the simulated node:  make demo ARGS=--demo-config=deploy/demo-faults.yaml
version: 1
gpus: 8
faults:
  - {kind: host, check: cdi_stale}
  - {kind: host, check: next_boot_without_driver}
  - {kind: thermal, gpu: 1}
  - {kind: xid, gpu: 4, xid: 94}
  - {kind: remap_pending, gpu: 4}
  - {kind: slow, gpu: 3}
  - {kind: inforom, gpu: 6}
  - {kind: nvlink, gpu: 2, after: 1m}
  - {kind: lost, gpu: 5, after: 20s, for: 15m}
