version: 1
sources:
  - name: site
    systems: [ubuntu-24.04, debian-13]
    architectures: [x86_64]
    module: open
    min_branch: 570
    max_branch: 580
    packages: [nvidia-driver-<branch>-open, nvidia-utils-<branch>]
    fabric_manager: nvidia-fabricmanager-<branch>
    dkms: false
    repository:
      url: http://mirror.example/gpu
      key: http://mirror.example/gpu/key.asc
      key_sha256: 0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef
      suite: stable main
  - name: plain
    systems: [rhel-9]
    module: proprietary
    packages: [nvidia-driver]
mirrors:
  https://vendor.example/repos/: https://mirror.example/nvidia
debian_mirrors: [https://mirror.example/debian]
