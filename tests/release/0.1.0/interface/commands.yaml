# Recorded from release 0.1.0. Do not edit.
nvidia-gpu-exporter:
  --collect.backend:
    choices: [auto, nvml, exec, demo, none]
    default: '"auto"'
    takes: 1
  --collect.compute-apps: {default: 'false', takes: 0}
  --collect.compute-apps-mig: {default: 'false', takes: 0}
  --collect.host: {default: 'null', takes: 0}
  --collect.interval: {default: '0.0', takes: 1}
  --collect.pcie-throughput: {default: 'false', takes: 0}
  --collect.pods: {default: 'null', takes: 0}
  --collect.timeout: {default: '10.0', takes: 1}
  --demo-config: {default: 'null', takes: 1}
  --expect.driver: {default: 'null', takes: 1}
  --expect.gpus: {default: 'null', takes: 1}
  --expect.toolkit: {default: 'null', takes: 1}
  --help: {default: '"==SUPPRESS=="', takes: 0}
  --help-long: {default: '"==SUPPRESS=="', takes: 0}
  --help-man: {default: 'false', takes: 0}
  --host.kmsg: {default: 'null', takes: 1}
  --host.kmsg-drill: {default: 'false', takes: 0}
  --host.root: {default: 'null', takes: 1}
  --host.xid-actions: {default: 'null', takes: 1}
  --kubelet.container-logs: {default: '"/var/log/containers"', takes: 1}
  --kubelet.pod-resources-socket: {default: '"/var/lib/kubelet/pod-resources/kubelet.sock"', takes: 1}
  --log.format:
    choices: [logfmt, json]
    default: '"logfmt"'
    takes: 1
  --log.level:
    choices: [debug, info, warn, error]
    default: '"info"'
    takes: 1
  --no-collect.compute-apps: {default: 'false', takes: 0}
  --no-collect.compute-apps-mig: {default: 'false', takes: 0}
  --no-collect.host: {default: 'null', takes: 0}
  --no-collect.pcie-throughput: {default: 'false', takes: 0}
  --no-collect.pods: {default: 'null', takes: 0}
  --no-host.kmsg-drill: {default: 'false', takes: 0}
  --no-shutdown-on-error: {default: 'false', takes: 0}
  --no-web.enable-pprof: {default: 'false', takes: 0}
  --no-web.systemd-socket: {default: 'false', takes: 0}
  --nvidia-smi-command: {default: '["nvidia-smi"]', takes: 1}
  --query-field-names: {default: '[]', takes: 1}
  --query-field-names-exclude: {default: '[]', takes: 1}
  --shutdown-on-error: {default: 'false', takes: 0}
  --version: {default: '"==SUPPRESS=="', takes: 0}
  --web.config.file: {default: 'null', takes: 1}
  --web.enable-pprof: {default: 'false', takes: 0}
  --web.idle-timeout: {default: '60.0', takes: 1}
  --web.listen-address: {default: 'null', repeats: true, takes: 1}
  --web.max-requests: {default: '40', takes: 1}
  --web.network:
    choices: [tcp, tcp4, tcp6]
    default: '"tcp"'
    takes: 1
  --web.read-header-timeout: {default: '10.0', takes: 1}
  --web.read-timeout: {default: '10.0', takes: 1}
  --web.systemd-socket: {default: 'false', takes: 0}
  --web.telemetry-path: {default: '"/metrics"', takes: 1}
  --web.timeout-offset: {default: '0.5', takes: 1}
  --web.write-timeout: {default: '15.0', takes: 1}
  -h: {default: '"==SUPPRESS=="', takes: 0}
  required: ''
nvidia-gpu-exporter --version: nvidia-gpu-exporter, version VERSION
nvidia-gpu-exporter doctor:
  --all: {default: 'false', takes: 0}
  --expect.driver: {default: 'null', takes: 1}
  --expect.gpus: {default: 'null', takes: 1}
  --expect.toolkit: {default: 'null', takes: 1}
  --help: {default: '"==SUPPRESS=="', takes: 0}
  --host.kmsg: {default: 'null', takes: 1}
  --host.kmsg-drill: {default: 'false', takes: 0}
  --host.root: {default: 'null', takes: 1}
  --host.xid-actions: {default: 'null', takes: 1}
  --json: {default: 'false', takes: 0}
  --no-host.kmsg-drill: {default: 'false', takes: 0}
  -h: {default: '"==SUPPRESS=="', takes: 0}
  required: ''
nvidia-gpu-exporter xid:
  --help: {default: '"==SUPPRESS=="', takes: 0}
  --host.kmsg-drill: {default: 'false', takes: 0}
  --host.xid-actions: {default: 'null', takes: 1}
  --json: {default: 'false', takes: 0}
  --no-host.kmsg-drill: {default: 'false', takes: 0}
  -h: {default: '"==SUPPRESS=="', takes: 0}
  argument 1: {default: 'null', takes: 1}
  required: argument 1
nvidia-gpu-remediator --version: nvidia-gpu-remediator VERSION
nvidia-gpu-remediator ack:
  --expect.driver: {default: 'null', takes: 1}
  --expect.gpus: {default: 'null', takes: 1}
  --expect.toolkit: {default: 'null', takes: 1}
  --help: {default: '"==SUPPRESS=="', takes: 0}
  --host.kmsg: {default: 'null', takes: 1}
  --host.kmsg-drill: {default: 'false', takes: 0}
  --host.root: {default: 'null', takes: 1}
  --host.xid-actions: {default: 'null', takes: 1}
  --no-host.kmsg-drill: {default: 'false', takes: 0}
  -h: {default: '"==SUPPRESS=="', takes: 0}
  required: ''
nvidia-gpu-remediator agent:
  --diagnose-interval: {default: '60.0', takes: 1}
  --expect.driver: {default: 'null', takes: 1}
  --expect.gpus: {default: 'null', takes: 1}
  --expect.toolkit: {default: 'null', takes: 1}
  --help: {default: '"==SUPPRESS=="', takes: 0}
  --holder-timeout: {default: '120.0', takes: 1}
  --host.kmsg: {default: 'null', takes: 1}
  --host.kmsg-drill: {default: 'false', takes: 0}
  --host.root: {default: 'null', takes: 1}
  --host.xid-actions: {default: 'null', takes: 1}
  --kubeconfig: {default: 'null', takes: 1}
  --kubernetes-version: {default: 'null', takes: 1}
  --log.format:
    choices: [logfmt, json]
    default: '"logfmt"'
    takes: 1
  --log.level:
    choices: [debug, info, warn, error]
    default: '"info"'
    takes: 1
  --max-branch: {default: 'null', takes: 1}
  --min-branch: {default: 'null', takes: 1}
  --module:
    choices: [open, proprietary]
    default: 'null'
    takes: 1
  --namespace: {default: 'null', takes: 1}
  --no-host.kmsg-drill: {default: 'false', takes: 0}
  --node: {default: 'null', takes: 1}
  --sources: {default: 'null', takes: 1}
  -h: {default: '"==SUPPRESS=="', takes: 0}
  required: --namespace --node
nvidia-gpu-remediator apply:
  --cancel: {default: 'false', takes: 0}
  --expect.driver: {default: 'null', takes: 1}
  --expect.gpus: {default: 'null', takes: 1}
  --expect.toolkit: {default: 'null', takes: 1}
  --help: {default: '"==SUPPRESS=="', takes: 0}
  --host.kmsg: {default: 'null', takes: 1}
  --host.kmsg-drill: {default: 'false', takes: 0}
  --host.root: {default: 'null', takes: 1}
  --host.xid-actions: {default: 'null', takes: 1}
  --kubernetes-version: {default: 'null', takes: 1}
  --max-branch: {default: 'null', takes: 1}
  --min-branch: {default: 'null', takes: 1}
  --module:
    choices: [open, proprietary]
    default: 'null'
    takes: 1
  --no-host.kmsg-drill: {default: 'false', takes: 0}
  --reboot: {default: 'false', takes: 0}
  --resume: {default: 'false', takes: 0}
  --sources: {default: 'null', takes: 1}
  --yes: {default: 'false', takes: 0}
  -h: {default: '"==SUPPRESS=="', takes: 0}
  -y: {default: 'false', takes: 0}
  argument 1: {default: 'null', takes: '*'}
  required: ''
nvidia-gpu-remediator controller:
  --help: {default: '"==SUPPRESS=="', takes: 0}
  --kubeconfig: {default: 'null', takes: 1}
  --log.format:
    choices: [logfmt, json]
    default: '"logfmt"'
    takes: 1
  --log.level:
    choices: [debug, info, warn, error]
    default: '"info"'
    takes: 1
  --namespace: {default: 'null', takes: 1}
  --policy: {default: 'null', takes: 1}
  --web.listen-address: {default: '["", 9838]', takes: 1}
  --webhook.config.file: {default: 'null', takes: 1}
  --webhook.listen-address: {default: '["", 9837]', takes: 1}
  --webhook.token-file: {default: 'null', takes: 1}
  -h: {default: '"==SUPPRESS=="', takes: 0}
  required: --namespace --webhook.token-file
nvidia-gpu-remediator history:
  --expect.driver: {default: 'null', takes: 1}
  --expect.gpus: {default: 'null', takes: 1}
  --expect.toolkit: {default: 'null', takes: 1}
  --help: {default: '"==SUPPRESS=="', takes: 0}
  --host.kmsg: {default: 'null', takes: 1}
  --host.kmsg-drill: {default: 'false', takes: 0}
  --host.root: {default: 'null', takes: 1}
  --host.xid-actions: {default: 'null', takes: 1}
  --json: {default: 'false', takes: 0}
  --no-host.kmsg-drill: {default: 'false', takes: 0}
  -h: {default: '"==SUPPRESS=="', takes: 0}
  argument 1: {default: 'null', takes: '?'}
  required: ''
nvidia-gpu-remediator install:
  --bake: {default: 'false', takes: 0}
  --driver-package: {default: 'null', takes: 1}
  --dry-run: {default: 'false', takes: 0}
  --expect.driver: {default: 'null', takes: 1}
  --expect.gpus: {default: 'null', takes: 1}
  --expect.toolkit: {default: 'null', takes: 1}
  --fabric-manager: {default: 'false', takes: 0}
  --first-boot: {default: 'false', takes: 0}
  --gpu: {default: '""', takes: 1}
  --help: {default: '"==SUPPRESS=="', takes: 0}
  --host.kmsg: {default: 'null', takes: 1}
  --host.kmsg-drill: {default: 'false', takes: 0}
  --host.root: {default: 'null', takes: 1}
  --host.xid-actions: {default: 'null', takes: 1}
  --json: {default: 'false', takes: 0}
  --kubernetes-version: {default: 'null', takes: 1}
  --max-branch: {default: 'null', takes: 1}
  --min-branch: {default: 'null', takes: 1}
  --module:
    choices: [open, proprietary]
    default: 'null'
    takes: 1
  --no-host.kmsg-drill: {default: 'false', takes: 0}
  --reboot: {default: 'false', takes: 0}
  --runtime:
    choices: [auto, containerd, k3s, rke2, none]
    default: '"auto"'
    takes: 1
  --sources: {default: 'null', takes: 1}
  --vendor: {default: 'null', takes: 1}
  --yes: {default: 'false', takes: 0}
  -h: {default: '"==SUPPRESS=="', takes: 0}
  -y: {default: 'false', takes: 0}
  required: ''
nvidia-gpu-remediator plan:
  --expect.driver: {default: 'null', takes: 1}
  --expect.gpus: {default: 'null', takes: 1}
  --expect.toolkit: {default: 'null', takes: 1}
  --help: {default: '"==SUPPRESS=="', takes: 0}
  --host.kmsg: {default: 'null', takes: 1}
  --host.kmsg-drill: {default: 'false', takes: 0}
  --host.root: {default: 'null', takes: 1}
  --host.xid-actions: {default: 'null', takes: 1}
  --json: {default: 'false', takes: 0}
  --kubernetes-version: {default: 'null', takes: 1}
  --max-branch: {default: 'null', takes: 1}
  --min-branch: {default: 'null', takes: 1}
  --module:
    choices: [open, proprietary]
    default: 'null'
    takes: 1
  --no-host.kmsg-drill: {default: 'false', takes: 0}
  --sources: {default: 'null', takes: 1}
  -h: {default: '"==SUPPRESS=="', takes: 0}
  argument 1: {default: 'null', takes: '*'}
  required: ''
nvidia-gpu-remediator verify:
  --expect.driver: {default: 'null', takes: 1}
  --expect.gpus: {default: 'null', takes: 1}
  --expect.toolkit: {default: 'null', takes: 1}
  --help: {default: '"==SUPPRESS=="', takes: 0}
  --host.kmsg: {default: 'null', takes: 1}
  --host.kmsg-drill: {default: 'false', takes: 0}
  --host.root: {default: 'null', takes: 1}
  --host.xid-actions: {default: 'null', takes: 1}
  --no-host.kmsg-drill: {default: 'false', takes: 0}
  -h: {default: '"==SUPPRESS=="', takes: 0}
  argument 1: {default: 'null', takes: '*'}
  required: ''
