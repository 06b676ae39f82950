version: 1
images:
  - vendor: nvidia
    system: ubuntu-24.04
    kubernetes: v1.34.1
    base: base.qcow2
    options: [--gpu=B200, --fabric-manager]
    sources: sources.yaml
  - vendor: nvidia
    system: ubuntu-22.04
    kubernetes: 1.33.4+rke2r1
    base: base.qcow2
    driver_package: nvidia-linux-grid-580_580.95.05_amd64.deb
  - vendor: amd
    system: ubuntu-24.04
    kubernetes: v1.34.1
    base: base.qcow2
  - vendor: intel
    system: ubuntu-22.04
    kubernetes: v1.34.1
    base: base.qcow2
