# Recorded from release 0.1.0. Do not edit.
nvidia-gpu-exporter doctor --json: [checks, 'checks[].evidence', 'checks[].fix', 'checks[].gpus', 'checks[].name', 'checks[].severity',
  'checks[].status', 'checks[].summary', 'checks[].warning', components, components.containerd, components.fabric_manager,
  components.kernel, components.libraries, components.module_loaded, components.module_on_disk, components.next_kernel,
  components.toolkit, gpus, 'gpus[].device_id', 'gpus[].driver', 'gpus[].model', 'gpus[].pci', 'gpus[].vendor', version,
  version=1]
nvidia-gpu-exporter xid --json: [events, 'events[].action', 'events[].ci', 'events[].client', 'events[].code', 'events[].description',
  'events[].devices', 'events[].drain_reset', 'events[].error_status', 'events[].fatal', 'events[].gi', 'events[].implied',
  'events[].kernel', 'events[].kind', 'events[].line', 'events[].link', 'events[].name', 'events[].pci', 'events[].pid',
  'events[].recovery_action', 'events[].reset', 'events[].sequence', 'events[].status', 'events[].subcode', 'events[].text',
  'events[].truncated', 'events[].unit', 'events[].userspace', 'events[].uuid', lines, records_lost, unresolved, 'unresolved[].action',
  'unresolved[].code', 'unresolved[].kind', 'unresolved[].pci', version, version=1]
nvidia-gpu-remediator history --json: [repairs, 'repairs[].checks', 'repairs[].disruption', 'repairs[].label', 'repairs[].message',
  'repairs[].number', 'repairs[].repairs', 'repairs[].started', 'repairs[].state', 'repairs[].steps', 'repairs[].steps[].argv',
  'repairs[].steps[].detail', 'repairs[].steps[].remove', 'repairs[].steps[].repair', 'repairs[].steps[].state', 'repairs[].steps[].summary',
  'repairs[].steps[].url', 'repairs[].steps[].write', 'repairs[].updated', version, version=1]
nvidia-gpu-remediator install --dry-run --json: [checks, disruption, hash, notes, refused, repairs, steps, 'steps[].argv',
  'steps[].remove', 'steps[].repair', 'steps[].summary', 'steps[].write', unknown, version, version=1]
nvidia-gpu-remediator plan --json: [checks, disruption, hash, notes, refused, repairs, steps, 'steps[].argv', 'steps[].remove',
  'steps[].repair', 'steps[].summary', 'steps[].write', unknown, version, version=1]
