# Recorded from release 0.1.0. Do not edit.
cluster/fleet-busy.json:
  ledger:
    failures: [a]
    last_ticket: 3
    slots:
    - {control_plane: false, counted: false, disruptive: true, node: a, repair: a-1, round: 3, ticket: 3, uid: 3fcc3a0c-47f8-47e9-a3cf-47893aadc010}
    stopped: false
    version: 1
  paused: ''
  version: 495
cluster/fleet-stopped.json:
  ledger:
    failures: [a, b]
    last_ticket: 4
    slots:
    - {control_plane: false, counted: true, disruptive: false, node: b, repair: b-1, round: 1, ticket: 4, uid: 801ece44-4c64-4d07-97e3-547b6184ef2e}
    stopped: true
    version: 1
  paused: repairs failed on 2 nodes in a row (a, b)
  version: 523
cluster/node-held.json:
  annotations: [cluster-autoscaler.kubernetes.io/scale-down-disabled, karpenter.sh/do-not-disrupt]
  condition: {holds: true, message: See the GpuRepair a-1., reason: Repairing}
  control_plane: false
  gpu_allocatable: 8
  gpu_capacity: 8
  has_gpus: true
  hold:
    annotations: [cluster-autoscaler.kubernetes.io/scale-down-disabled, karpenter.sh/do-not-disrupt]
    cordon: ours
    paused: true
    repair: a-1
    uid: 139e985b-9626-4a6b-b7a7-66e394fd6736
    version: 1
  kured: false
  name: a
  operator_labels: {nvidia.com/gpu.deploy.device-plugin: paused-for-gpu-repair}
  opted_out: false
  ready: true
  taints: []
  ticket: 1
  uid: 3a922fb3-21af-440c-9078-49ef9db4fff8
  unschedulable: true
  upgrade: ''
  version: 298
cluster/repair-AwaitingApproval.json:
  agent:
    acknowledged: false
    confirmed: false
    plan:
      checks: [gpu_needs_reboot, gpu_needs_reset]
      disruption: reboot
      findings:
      - check: gpu_needs_reboot
        evidence: ['kernel log: Xid 79 on 0000:3b:00: GPU off the bus']
        summary: GPU 0000:3b:00.0 needs the node to reboot
      hash: 4e426437b1c8fde2
      notes: []
      refused: ''
      repairs: [reboot]
      steps: [Reboot, 'Load the driver, unless the boot did', Wait until every GPU answers, 'Add a udev rule that keeps
          the links in /dev/char, if any is missing', 'Create the links in /dev/char, if any is missing', 'Regenerate
          the CDI spec /etc/cdi/nvidia.yaml, if it no longer matches']
      unknown: ''
    round: 1
    run: null
  approval: 4e426437b1c8fde2
  cancel: false
  created: '2026-12-25 10:13:18+00:00'
  deleting: false
  finalizers: []
  name: a-1
  node_label: a
  release: false
  spec:
    alerts: [NvidiaGpuXidCritical/fc282054d52e]
    checks: [gpu_needs_reboot, gpu_needs_reset]
    node: a
  status:
    attempts: []
    cancelling: false
    device_plugins: []
    gpus: 0
    held: false
    message: 'The repair (reboot; disruption: reboot) needs approval: kubectl annotate gpurepair a-1 --overwrite nvidia-gpu-exporter.io/approve=4e426437b1c8fde2'
    node_uid: ''
    phase: AwaitingApproval
    reason: ''
    released: false
    round: 1
    since: '2026-12-25 10:13:23.856218+00:00'
    ticket: 0
  uid: 3d229aef-34bf-46db-82a7-9df5797004a3
  version: 382
cluster/repair-Cancelled.json:
  agent:
    acknowledged: false
    confirmed: true
    plan:
      checks: [gpu_needs_reboot, gpu_needs_reset]
      disruption: reboot
      findings:
      - check: gpu_needs_reboot
        evidence: ['kernel log: Xid 79 on 0000:3b:00: GPU off the bus']
        summary: GPU 0000:3b:00.0 needs the node to reboot
      hash: 4e426437b1c8fde2
      notes: []
      refused: ''
      repairs: [reboot]
      steps: [Reboot, 'Load the driver, unless the boot did', Wait until every GPU answers, 'Add a udev rule that keeps
          the links in /dev/char, if any is missing', 'Create the links in /dev/char, if any is missing', 'Regenerate
          the CDI spec /etc/cdi/nvidia.yaml, if it no longer matches']
      unknown: ''
    round: 1
    run:
      message: 'Repaired and verified: gpu_needs_reboot.'
      state: succeeded
      steps:
      - {detail: '', state: done, summary: Reboot}
      - {detail: 550.127.08, state: done, summary: 'Load the driver, unless the boot did'}
      - {detail: '', state: done, summary: Wait until every GPU answers}
      - {detail: not needed, state: skipped, summary: 'Add a udev rule that keeps the links in /dev/char, if any is missing'}
      - {detail: not needed, state: skipped, summary: 'Create the links in /dev/char, if any is missing'}
      - {detail: not needed, state: skipped, summary: 'Regenerate the CDI spec /etc/cdi/nvidia.yaml, if it no longer matches'}
  approval: ''
  cancel: true
  created: '2026-12-25 10:13:52+00:00'
  deleting: false
  finalizers: [nvidia-gpu-exporter.io/node-held]
  name: a-1
  node_label: a
  release: false
  spec:
    alerts: [NvidiaGpuXidCritical/fc282054d52e]
    checks: [gpu_needs_reboot, gpu_needs_reset]
    node: a
  status:
    attempts:
    - checks: [gpu_needs_reboot, gpu_needs_reset]
      disruption: reboot
      ended: '2026-12-25 10:13:56.122575+00:00'
      faults: [gpu_needs_reboot]
      message: 'Repaired and verified: gpu_needs_reboot.'
      outcome: succeeded
      plan_hash: 4e426437b1c8fde2
      quarantine: ''
      repairs: [reboot]
      started: '2026-12-25 10:13:52.419592+00:00'
      steps:
      - {detail: '', state: done, summary: Reboot}
      - {detail: 550.127.08, state: done, summary: 'Load the driver, unless the boot did'}
      - {detail: '', state: done, summary: Wait until every GPU answers}
      - {detail: not needed, state: skipped, summary: 'Add a udev rule that keeps the links in /dev/char, if any is missing'}
      - {detail: not needed, state: skipped, summary: 'Create the links in /dev/char, if any is missing'}
      - {detail: not needed, state: skipped, summary: 'Regenerate the CDI spec /etc/cdi/nvidia.yaml, if it no longer matches'}
    cancelling: false
    device_plugins: []
    gpus: 8
    held: false
    message: Somebody cancelled it.
    node_uid: b8f4e734-188a-4bd3-80a2-528563c705e1
    phase: Cancelled
    reason: ByRequest
    released: false
    round: 1
    since: '2026-12-25 10:13:56.174898+00:00'
    ticket: 1
  uid: bff6cde5-838b-48e6-8227-8ed7d51e3a16
  version: 590
cluster/repair-Draining.json:
  agent:
    acknowledged: false
    confirmed: true
    plan:
      checks: [gpu_needs_reboot, gpu_needs_reset]
      disruption: drain
      findings:
      - check: gpu_needs_reset
        evidence: ['kernel log: Xid 119 on 0000:3b:00: GSP firmware not answering']
        summary: GPU 0000:3b:00.0 needs a reset
      hash: 0f30e13f14d5d22e
      notes: []
      refused: ''
      repairs: [gpu_reset]
      steps: ['Stop our exporter, Fabric Manager and nvidia-persistenced, where they run', 'Reset GPU 0000:3b:00.0', Start
          again what was stopped, Wait until every GPU answers, Record that the Xids up to now are dealt with, Wait until
          every GPU's fabric is Completed and Success]
      unknown: ''
    round: 1
    run: null
  approval: ''
  cancel: false
  created: '2026-12-25 10:13:03+00:00'
  deleting: false
  finalizers: [nvidia-gpu-exporter.io/node-held]
  name: a-1
  node_label: a
  release: false
  spec:
    alerts: [NvidiaGpuXidCritical/fc282054d52e]
    checks: [gpu_needs_reboot, gpu_needs_reset]
    node: a
  status:
    attempts:
    - checks: [gpu_needs_reboot, gpu_needs_reset]
      disruption: drain
      ended: null
      faults: [gpu_needs_reset]
      message: ''
      outcome: running
      plan_hash: 0f30e13f14d5d22e
      quarantine: ''
      repairs: [gpu_reset]
      started: '2026-12-25 10:13:03.941949+00:00'
      steps: []
    cancelling: false
    device_plugins: []
    gpus: 8
    held: true
    message: 'Waiting for pods to leave: default/training.'
    node_uid: 3a922fb3-21af-440c-9078-49ef9db4fff8
    phase: Draining
    reason: ''
    released: false
    round: 1
    since: '2026-12-25 10:13:03.941949+00:00'
    ticket: 1
  uid: 139e985b-9626-4a6b-b7a7-66e394fd6736
  version: 292
cluster/repair-Failed.json:
  agent:
    acknowledged: true
    confirmed: true
    plan:
      checks: [cdi_stale]
      disruption: none
      findings:
      - check: cdi_stale
        evidence: ['it is for driver 550.90.07, not 550.127.08', /usr/lib/x86_64-linux-gnu/libcuda.so.550.90.07 is not
            there, /usr/lib/x86_64-linux-gnu/libnvidia-ml.so.550.90.07 is not there]
        summary: /etc/cdi/nvidia.yaml no longer matches this node
      hash: acdc773bf5b84d93
      notes: []
      refused: ''
      repairs: [cdi]
      steps: [Regenerate the CDI spec /etc/cdi/nvidia.yaml]
      unknown: ''
    round: 3
    run:
      message: 'this node: cdi_stale still fails after 2 attempts in 24 hours.'
      state: succeeded
      steps: []
  approval: ''
  cancel: false
  created: '2026-12-25 10:13:44+00:00'
  deleting: false
  finalizers: []
  name: a-1
  node_label: a
  release: true
  spec:
    alerts: [NvidiaHostCheck/147825c64711]
    checks: [cdi_stale]
    node: a
  status:
    attempts:
    - checks: [cdi_stale]
      disruption: none
      ended: '2026-12-25 10:13:45.188342+00:00'
      faults: [cdi_stale]
      message: '`nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml` exited with 1. no space left on device'
      outcome: failed
      plan_hash: acdc773bf5b84d93
      quarantine: ''
      repairs: [cdi]
      started: '2026-12-25 10:13:44.962931+00:00'
      steps:
      - {detail: '', state: failed, summary: Regenerate the CDI spec /etc/cdi/nvidia.yaml}
    - checks: [cdi_stale]
      disruption: none
      ended: '2026-12-25 10:13:45.767708+00:00'
      faults: [cdi_stale]
      message: '`nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml` exited with 1. no space left on device'
      outcome: failed
      plan_hash: acdc773bf5b84d93
      quarantine: ''
      repairs: [cdi]
      started: '2026-12-25 10:13:45.583030+00:00'
      steps:
      - {detail: '', state: failed, summary: Regenerate the CDI spec /etc/cdi/nvidia.yaml}
    - checks: [cdi_stale]
      disruption: none
      ended: '2026-12-25 10:13:46.213461+00:00'
      faults: [cdi_stale]
      message: 'this node: cdi_stale still fails after 2 attempts in 24 hours.'
      outcome: succeeded
      plan_hash: acdc773bf5b84d93
      quarantine: cdi_stale still fails after 2 attempts in 24 hours.
      repairs: [quarantine]
      started: '2026-12-25 10:13:45.929815+00:00'
      steps: []
    cancelling: false
    device_plugins: []
    gpus: 8
    held: false
    message: 'this node: cdi_stale still fails after 2 attempts in 24 hours.'
    node_uid: 514324a0-b428-44d7-a1ea-60c80255747c
    phase: Failed
    reason: Quarantined
    released: true
    round: 3
    since: '2026-12-25 10:13:46.213461+00:00'
    ticket: 3
  uid: 3fcc3a0c-47f8-47e9-a3cf-47893aadc010
  version: 553
cluster/repair-NotNeeded.json:
  agent:
    acknowledged: false
    confirmed: false
    plan:
      checks: [driver_files_missing, gpu_missing, gpu_needs_reboot, gpu_needs_replacement, gpu_needs_reset]
      disruption: none
      findings: []
      hash: ''
      notes: []
      refused: ''
      repairs: []
      steps: []
      unknown: ''
    round: 1
    run: null
  approval: ''
  cancel: false
  created: '2026-12-25 10:13:14+00:00'
  deleting: false
  finalizers: []
  name: healthy-1
  node_label: healthy
  release: false
  spec:
    alerts: [NvidiaHostCheck/b82c2788747e, NvidiaHostCheck/71635fa40247, NvidiaHostCheck/cacec19c50a3, NvidiaGpuLost/172d70df6e5e]
    checks: [driver_files_missing, gpu_missing, gpu_needs_reboot, gpu_needs_replacement, gpu_needs_reset]
    node: healthy
  status:
    attempts: []
    cancelling: false
    device_plugins: []
    gpus: 0
    held: false
    message: The agent finds no fault in driver_files_missing, gpu_missing, gpu_needs_reboot, gpu_needs_replacement, gpu_needs_reset.
    node_uid: ''
    phase: NotNeeded
    reason: Healthy
    released: false
    round: 1
    since: '2026-12-25 10:13:14.274344+00:00'
    ticket: 0
  uid: f9391202-3722-4ddd-9ab6-518c290f2656
  version: 343
cluster/repair-Pending.json:
  agent: {acknowledged: false, confirmed: false, plan: null, round: 0, run: null}
  approval: ''
  cancel: false
  created: '2026-12-25 10:13:03+00:00'
  deleting: false
  finalizers: []
  name: a-1
  node_label: a
  release: false
  spec:
    alerts: [NvidiaGpuXidCritical/fc282054d52e]
    checks: [gpu_needs_reboot, gpu_needs_reset]
    node: a
  status:
    attempts: []
    cancelling: false
    device_plugins: []
    gpus: 0
    held: false
    message: ''
    node_uid: ''
    phase: Pending
    reason: ''
    released: false
    round: 1
    since: null
    ticket: 0
  uid: 139e985b-9626-4a6b-b7a7-66e394fd6736
  version: 281
cluster/repair-Queued.json:
  agent:
    acknowledged: false
    confirmed: false
    plan:
      checks: [cdi_stale]
      disruption: none
      findings:
      - check: cdi_stale
        evidence: ['it is for driver 550.90.07, not 550.127.08', /usr/lib/x86_64-linux-gnu/libcuda.so.550.90.07 is not
            there, /usr/lib/x86_64-linux-gnu/libnvidia-ml.so.550.90.07 is not there]
        summary: /etc/cdi/nvidia.yaml no longer matches this node
      hash: acdc773bf5b84d93
      notes: []
      refused: ''
      repairs: [cdi]
      steps: [Regenerate the CDI spec /etc/cdi/nvidia.yaml]
      unknown: ''
    round: 2
    run: null
  approval: ''
  cancel: false
  created: '2026-12-25 10:13:46+00:00'
  deleting: false
  finalizers: [nvidia-gpu-exporter.io/node-held]
  name: b-1
  node_label: b
  release: false
  spec:
    alerts: [NvidiaHostCheck/d9f560f5212d]
    checks: [cdi_stale]
    node: b
  status:
    attempts:
    - checks: [cdi_stale]
      disruption: none
      ended: '2026-12-25 10:13:46.878616+00:00'
      faults: [cdi_stale]
      message: '`nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml` exited with 1. no space left on device'
      outcome: failed
      plan_hash: acdc773bf5b84d93
      quarantine: ''
      repairs: [cdi]
      started: '2026-12-25 10:13:46.706473+00:00'
      steps:
      - {detail: '', state: failed, summary: Regenerate the CDI spec /etc/cdi/nvidia.yaml}
    cancelling: false
    device_plugins: []
    gpus: 0
    held: false
    message: 'The fleet is paused: repairs failed on 2 nodes in a row (a, b)'
    node_uid: c6995e91-64c2-40cd-b0f9-bf10568f6ff0
    phase: Queued
    reason: Paused
    released: false
    round: 2
    since: '2026-12-25 10:13:46.960477+00:00'
    ticket: 4
  uid: 801ece44-4c64-4d07-97e3-547b6184ef2e
  version: 529
cluster/repair-Refused.json:
  agent:
    acknowledged: false
    confirmed: false
    plan:
      checks: [driver_files_missing, driver_not_loaded]
      disruption: none
      findings:
      - check: driver_not_loaded
        evidence: []
        summary: the nvidia module is not loaded for 2 GPUs
      hash: ''
      notes: []
      refused: The driver belongs to the GPU Operator, and is left alone. Look at that owner's log.
      repairs: []
      steps: []
      unknown: ''
    round: 1
    run: null
  approval: ''
  cancel: false
  created: '2026-12-25 10:13:14+00:00'
  deleting: false
  finalizers: []
  name: operator-1
  node_label: operator
  release: false
  spec:
    alerts: [NvidiaHostCheck/d395da6e4e07, NvidiaHostCheck/8acd2b8a1874]
    checks: [driver_files_missing, driver_not_loaded]
    node: operator
  status:
    attempts: []
    cancelling: false
    device_plugins: []
    gpus: 0
    held: false
    message: The driver belongs to the GPU Operator, and is left alone. Look at that owner's log.
    node_uid: ''
    phase: Refused
    reason: CannotRepair
    released: false
    round: 1
    since: '2026-12-25 10:13:14.456467+00:00'
    ticket: 0
  uid: 9ec7821c-3f88-4dfa-ab6a-6d42609aea40
  version: 348
cluster/repair-Repairing.json:
  agent:
    acknowledged: false
    confirmed: true
    plan:
      checks: [gpu_needs_reboot, gpu_needs_reset]
      disruption: reboot
      findings:
      - check: gpu_needs_reboot
        evidence: ['kernel log: Xid 79 on 0000:3b:00: GPU off the bus']
        summary: GPU 0000:3b:00.0 needs the node to reboot
      hash: 4e426437b1c8fde2
      notes: []
      refused: ''
      repairs: [reboot]
      steps: [Reboot, 'Load the driver, unless the boot did', Wait until every GPU answers, 'Add a udev rule that keeps
          the links in /dev/char, if any is missing', 'Create the links in /dev/char, if any is missing', 'Regenerate
          the CDI spec /etc/cdi/nvidia.yaml, if it no longer matches']
      unknown: ''
    round: 1
    run:
      message: 'Repaired and verified: gpu_needs_reboot.'
      state: succeeded
      steps:
      - {detail: '', state: done, summary: Reboot}
      - {detail: 550.127.08, state: done, summary: 'Load the driver, unless the boot did'}
      - {detail: '', state: done, summary: Wait until every GPU answers}
      - {detail: not needed, state: skipped, summary: 'Add a udev rule that keeps the links in /dev/char, if any is missing'}
      - {detail: not needed, state: skipped, summary: 'Create the links in /dev/char, if any is missing'}
      - {detail: not needed, state: skipped, summary: 'Regenerate the CDI spec /etc/cdi/nvidia.yaml, if it no longer matches'}
  approval: ''
  cancel: true
  created: '2026-12-25 10:13:52+00:00'
  deleting: false
  finalizers: [nvidia-gpu-exporter.io/node-held]
  name: a-1
  node_label: a
  release: false
  spec:
    alerts: [NvidiaGpuXidCritical/fc282054d52e]
    checks: [gpu_needs_reboot, gpu_needs_reset]
    node: a
  status:
    attempts:
    - checks: [gpu_needs_reboot, gpu_needs_reset]
      disruption: reboot
      ended: null
      faults: [gpu_needs_reboot]
      message: ''
      outcome: running
      plan_hash: 4e426437b1c8fde2
      quarantine: ''
      repairs: [reboot]
      started: '2026-12-25 10:13:52.419592+00:00'
      steps: []
    cancelling: true
    device_plugins: []
    gpus: 8
    held: true
    message: 'The repair (reboot; disruption: reboot) is running.'
    node_uid: b8f4e734-188a-4bd3-80a2-528563c705e1
    phase: Repairing
    reason: ''
    released: false
    round: 1
    since: '2026-12-25 10:13:52.652510+00:00'
    ticket: 1
  uid: bff6cde5-838b-48e6-8227-8ed7d51e3a16
  version: 587
cluster/repair-Succeeded.json:
  agent:
    acknowledged: false
    confirmed: true
    plan:
      checks: [gpu_needs_reboot, gpu_needs_reset]
      disruption: reboot
      findings:
      - check: gpu_needs_reboot
        evidence: ['kernel log: Xid 79 on 0000:3b:00: GPU off the bus']
        summary: GPU 0000:3b:00.0 needs the node to reboot
      hash: 4e426437b1c8fde2
      notes: []
      refused: ''
      repairs: [reboot]
      steps: [Reboot, 'Load the driver, unless the boot did', Wait until every GPU answers, 'Add a udev rule that keeps
          the links in /dev/char, if any is missing', 'Create the links in /dev/char, if any is missing', 'Regenerate
          the CDI spec /etc/cdi/nvidia.yaml, if it no longer matches']
      unknown: ''
    round: 1
    run:
      message: 'Repaired and verified: gpu_needs_reboot.'
      state: succeeded
      steps:
      - {detail: '', state: done, summary: Reboot}
      - {detail: 550.127.08, state: done, summary: 'Load the driver, unless the boot did'}
      - {detail: '', state: done, summary: Wait until every GPU answers}
      - {detail: not needed, state: skipped, summary: 'Add a udev rule that keeps the links in /dev/char, if any is missing'}
      - {detail: not needed, state: skipped, summary: 'Create the links in /dev/char, if any is missing'}
      - {detail: not needed, state: skipped, summary: 'Regenerate the CDI spec /etc/cdi/nvidia.yaml, if it no longer matches'}
  approval: 4e426437b1c8fde2
  cancel: false
  created: '2026-12-25 10:13:18+00:00'
  deleting: false
  finalizers: [nvidia-gpu-exporter.io/node-held]
  name: a-1
  node_label: a
  release: false
  spec:
    alerts: [NvidiaGpuXidCritical/fc282054d52e]
    checks: [gpu_needs_reboot, gpu_needs_reset]
    node: a
  status:
    attempts:
    - checks: [gpu_needs_reboot, gpu_needs_reset]
      disruption: reboot
      ended: '2026-12-25 10:13:34.144896+00:00'
      faults: [gpu_needs_reboot]
      message: 'Repaired and verified: gpu_needs_reboot.'
      outcome: succeeded
      plan_hash: 4e426437b1c8fde2
      quarantine: ''
      repairs: [reboot]
      started: '2026-12-25 10:13:29.024417+00:00'
      steps:
      - {detail: '', state: done, summary: Reboot}
      - {detail: 550.127.08, state: done, summary: 'Load the driver, unless the boot did'}
      - {detail: '', state: done, summary: Wait until every GPU answers}
      - {detail: not needed, state: skipped, summary: 'Add a udev rule that keeps the links in /dev/char, if any is missing'}
      - {detail: not needed, state: skipped, summary: 'Create the links in /dev/char, if any is missing'}
      - {detail: not needed, state: skipped, summary: 'Regenerate the CDI spec /etc/cdi/nvidia.yaml, if it no longer matches'}
    cancelling: false
    device_plugins: []
    gpus: 8
    held: false
    message: 'Repaired and verified: gpu_needs_reboot.'
    node_uid: b4d1e61b-41cb-48eb-ad88-2c4b97b26b35
    phase: Succeeded
    reason: ''
    released: false
    round: 1
    since: '2026-12-25 10:13:36.123450+00:00'
    ticket: 1
  uid: 3d229aef-34bf-46db-82a7-9df5797004a3
  version: 414
cluster/repair-Verifying.json:
  agent:
    acknowledged: false
    confirmed: true
    plan:
      checks: [gpu_needs_reboot, gpu_needs_reset]
      disruption: drain
      findings:
      - check: gpu_needs_reset
        evidence: ['kernel log: Xid 119 on 0000:3b:00: GSP firmware not answering']
        summary: GPU 0000:3b:00.0 needs a reset
      hash: 0f30e13f14d5d22e
      notes: []
      refused: ''
      repairs: [gpu_reset]
      steps: ['Stop our exporter, Fabric Manager and nvidia-persistenced, where they run', 'Reset GPU 0000:3b:00.0', Start
          again what was stopped, Wait until every GPU answers, Record that the Xids up to now are dealt with, Wait until
          every GPU's fabric is Completed and Success]
      unknown: ''
    round: 1
    run:
      message: 'Repaired and verified: gpu_needs_reset.'
      state: succeeded
      steps:
      - {detail: 'stopped nvidia-fabricmanager.service, nvidia-persistenced.service', state: done, summary: 'Stop our
          exporter, Fabric Manager and nvidia-persistenced, where they run'}
      - {detail: '', state: done, summary: 'Reset GPU 0000:3b:00.0'}
      - {detail: 'started nvidia-persistenced.service, nvidia-fabricmanager.service', state: done, summary: Start again
          what was stopped}
      - {detail: '', state: done, summary: Wait until every GPU answers}
      - {detail: '', state: done, summary: Record that the Xids up to now are dealt with}
      - {detail: '', state: done, summary: Wait until every GPU's fabric is Completed and Success}
  approval: ''
  cancel: false
  created: '2026-12-25 10:13:03+00:00'
  deleting: false
  finalizers: [nvidia-gpu-exporter.io/node-held]
  name: a-1
  node_label: a
  release: false
  spec:
    alerts: [NvidiaGpuXidCritical/fc282054d52e]
    checks: [gpu_needs_reboot, gpu_needs_reset]
    node: a
  status:
    attempts:
    - checks: [gpu_needs_reboot, gpu_needs_reset]
      disruption: drain
      ended: '2026-12-25 10:13:05.390326+00:00'
      faults: [gpu_needs_reset]
      message: 'Repaired and verified: gpu_needs_reset.'
      outcome: succeeded
      plan_hash: 0f30e13f14d5d22e
      quarantine: ''
      repairs: [gpu_reset]
      started: '2026-12-25 10:13:03.941949+00:00'
      steps:
      - {detail: 'stopped nvidia-fabricmanager.service, nvidia-persistenced.service', state: done, summary: 'Stop our
          exporter, Fabric Manager and nvidia-persistenced, where they run'}
      - {detail: '', state: done, summary: 'Reset GPU 0000:3b:00.0'}
      - {detail: 'started nvidia-persistenced.service, nvidia-fabricmanager.service', state: done, summary: Start again
          what was stopped}
      - {detail: '', state: done, summary: Wait until every GPU answers}
      - {detail: '', state: done, summary: Record that the Xids up to now are dealt with}
      - {detail: '', state: done, summary: Wait until every GPU's fabric is Completed and Success}
    cancelling: false
    device_plugins: [37de40c9-f3cb-4ee2-be52-b1ea5d326b39]
    gpus: 8
    held: true
    message: The checks pass. Waiting for the node to be ready, with its GPUs allocatable.
    node_uid: 3a922fb3-21af-440c-9078-49ef9db4fff8
    phase: Verifying
    reason: ''
    released: false
    round: 1
    since: '2026-12-25 10:13:05.390326+00:00'
    ticket: 1
  uid: 139e985b-9626-4a6b-b7a7-66e394fd6736
  version: 304
config/demo.yaml:
  faults:
  - {after: 20.0, check: '', gpu: 0, kind: lost, lasts: 900.0, xid: 0}
  - {after: 3600.0, check: '', gpu: 1, kind: hang, lasts: .inf, xid: 0}
  - {after: 0, check: '', gpu: 2, kind: reset, lasts: .inf, xid: 0}
  - {after: 0, check: '', gpu: 3, kind: xid, lasts: .inf, xid: 94}
  - {after: 0, check: '', gpu: 4, kind: ecc, lasts: .inf, xid: 0}
  - {after: 0, check: '', gpu: 5, kind: remap_pending, lasts: .inf, xid: 0}
  - {after: 0, check: '', gpu: 6, kind: remap_failure, lasts: .inf, xid: 0}
  - {after: 0, check: '', gpu: 7, kind: thermal, lasts: .inf, xid: 0}
  - {after: 0, check: '', gpu: 8, kind: power_brake, lasts: .inf, xid: 0}
  - {after: 0, check: '', gpu: 9, kind: fabric, lasts: .inf, xid: 0}
  - {after: 0, check: '', gpu: 10, kind: nvlink, lasts: .inf, xid: 0}
  - {after: 0, check: '', gpu: 11, kind: pcie, lasts: .inf, xid: 0}
  - {after: 7200.0, check: '', gpu: 0, kind: driver, lasts: 90.0, xid: 0}
  - {after: 3600.0, check: driver_version_mismatch, gpu: 0, kind: host, lasts: .inf, xid: 0}
  - {after: 3600.0, check: driver_not_loaded, gpu: 0, kind: host, lasts: .inf, xid: 0}
  - {after: 3600.0, check: driver_not_expected, gpu: 0, kind: host, lasts: .inf, xid: 0}
  - {after: 3600.0, check: next_boot_without_driver, gpu: 0, kind: host, lasts: .inf, xid: 0}
  - {after: 3600.0, check: packages_broken, gpu: 0, kind: host, lasts: .inf, xid: 0}
  - {after: 3600.0, check: toolkit_version_mismatch, gpu: 0, kind: host, lasts: .inf, xid: 0}
  - {after: 3600.0, check: cdi_stale, gpu: 0, kind: host, lasts: .inf, xid: 0}
  - {after: 3600.0, check: dev_char_links_missing, gpu: 0, kind: host, lasts: .inf, xid: 0}
  - {after: 3600.0, check: containerd_runtime_missing, gpu: 0, kind: host, lasts: .inf, xid: 0}
  - {after: 3600.0, check: containerd_restart_pending, gpu: 0, kind: host, lasts: .inf, xid: 0}
  - {after: 3600.0, check: fabric_manager_mismatch, gpu: 0, kind: host, lasts: .inf, xid: 0}
  - {after: 3600.0, check: fabric_manager_down, gpu: 0, kind: host, lasts: .inf, xid: 0}
  - {after: 3600.0, check: gpu_missing, gpu: 0, kind: host, lasts: .inf, xid: 0}
  - {after: 3600.0, check: gpu_needs_reset, gpu: 0, kind: host, lasts: .inf, xid: 0}
  - {after: 3600.0, check: gpu_needs_reboot, gpu: 0, kind: host, lasts: .inf, xid: 0}
  gpus: 16
  mig: [14, 15]
config/images.yaml:
- base: base.qcow2
  files:
  - [--sources, sources.yaml]
  kubernetes: v1.34.1
  options: [--gpu=B200, --fabric-manager]
  system: ubuntu-24.04
  vendor: nvidia
- base: base.qcow2
  files:
  - [--driver-package, nvidia-linux-grid-580_580.95.05_amd64.deb]
  kubernetes: v1.33.4+rke2r1
  options: []
  system: ubuntu-22.04
  vendor: nvidia
- base: base.qcow2
  files: []
  kubernetes: v1.34.1
  options: []
  system: ubuntu-24.04
  vendor: amd
- base: base.qcow2
  files: []
  kubernetes: v1.34.1
  options: []
  system: ubuntu-22.04
  vendor: intel
config/policy-from-chart.yaml:
  attempts: 2
  automatic: false
  drain: {delete_empty_dir_data: false, force: false, wait_for_jobs: '0:00:00'}
  dry_run: false
  kured_daemon_set: kured
  max_disrupted: 1
  max_in_place: 5
  percentage: false
  reboot_only_control_plane: false
  repairs: {cdi: auto, containerd: auto, dev_char_links: auto, driver_build: auto, driver_install: approve, driver_load: auto,
    driver_reload: auto, fabric_manager: auto, gpu_reset: auto, nouveau: auto, quarantine: auto, reboot: approve, toolkit: auto}
  retention: 7 days, 0:00:00
  retry_after: 0:05:00
  stop_after_failures: 2
  time_zone: UTC
  timeouts: {agent: '0:15:00', drain: '0:30:00', repair: '1:00:00', verify: '0:10:00'}
  windows: []
config/policy.yaml:
  attempts: 3
  automatic: true
  drain: {delete_empty_dir_data: true, force: true, wait_for_jobs: '2:00:00'}
  dry_run: true
  kured_daemon_set: rebooter
  max_disrupted: 5
  max_in_place: 3
  percentage: true
  reboot_only_control_plane: true
  repairs: {cdi: approve, containerd: approve, dev_char_links: 'off', driver_build: approve, driver_install: auto, driver_load: approve,
    driver_reload: approve, fabric_manager: approve, gpu_reset: approve, nouveau: 'off', quarantine: approve, reboot: auto,
    toolkit: 'off'}
  retention: 30 days, 0:00:00
  retry_after: 0:01:30
  stop_after_failures: 4
  time_zone: Europe/Berlin
  timeouts: {agent: '0:05:00', drain: '0:45:00', repair: '2:00:00', verify: '0:20:00'}
  windows:
  - days: [5, 6]
    end: 06:00:00
    start: '22:00:00'
config/sources.yaml:
  debian_mirrors: ['https://mirror.example/debian']
  driver_package: null
  fabric_manager: false
  flavour: ''
  gpu: ''
  kubernetes_version: ''
  max_branch: null
  min_branch: null
  mirrors:
  - ['https://vendor.example/repos', 'https://mirror.example/nvidia']
  program: [nvidia-gpu-remediator]
  runtime: auto
  sources:
  - architectures: [x86_64]
    dkms: false
    fabric_manager: nvidia-fabricmanager-<branch>
    flavour: open
    max_branch: 580
    min_branch: 570
    name: site
    packages: [nvidia-driver-<branch>-open, nvidia-utils-<branch>]
    repository: {key: 'http://mirror.example/gpu/key.asc', key_sha256: 0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef,
      name: site, suite: stable main, url: 'http://mirror.example/gpu'}
    systems: [ubuntu-24.04, debian-13]
  - architectures: [x86_64, aarch64]
    dkms: true
    fabric_manager: ''
    flavour: proprietary
    max_branch: null
    min_branch: null
    name: plain
    packages: [nvidia-driver]
    repository: ''
    systems: [rhel-9]
  stage: install
  vendor: ''
config/xid-actions.yaml:
  sxid: {'12028': reboot}
  xid: {'109': reset_gpu, '119': reboot, '13': ignore, '31': contact_support, '43': restart_app}
node/gpus.json:
  gpus: ['0000:3b:00.0', '0000:5e:00.0']
  quarantined:
  - {address: '0000:3b:00.0', reason: two repairs failed, serial: '1650'}
node/xid-marks.json:
- {boot_id: 11111111-2222-4333-8444-555555555555, pci: '0000:3b:00', position: 2000}
