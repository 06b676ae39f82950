# The recording rules behind the reliability dashboard, which docs/reliability.md explains. Prometheus can load this file
# as it is. The rules' order matters, and so does the interval: each sample stands for one minute.
groups:
  - name: nvidia-gpu-reliability
    interval: 1m
    rules:
      # Either pod may be the one that is down. A GPU counts once, also while two pods overlap.
      - record: node:nvidia_gpus_seen:count
        expr: |
          max by (cluster, node) (
            nvidia_host_gpus{node!=""} > 0
            or count by (cluster, node) (group by (cluster, node, uuid) (nvidia_smi_gpu_up{node!=""}))
          )
      # A GPU that has gone has no series, so the node's count is remembered. A node that has left the cluster has no target.
      # One sample of each hour is enough for the week, and far cheaper than all of them.
      - record: node:nvidia_gpus_expected:count
        expr: |
          max by (cluster, node) (
            label_replace(max_over_time(node:nvidia_gpus_seen:count[1h]), "span", "hour", "", "")
            or max_over_time(node:nvidia_gpus_seen:count[7d:1h])
          )
          and on (cluster, node) up
      # The first state that applies takes all the node's GPUs, so that none is counted twice.
      - record: node:nvidia_gpus_withheld:count
        expr: |
          topk by (cluster, node) (1, group by (cluster, node, state, cause) (label_replace(
            label_replace(
              nvidia_remediator_repair_phase_start_timestamp_seconds{phase="Failed", held="true"}, "state", "held", "", ""
            )
            or on (cluster, node) label_replace(
              nvidia_remediator_repair_phase_start_timestamp_seconds{phase=~"Draining|Repairing|Verifying"},
              "state", "repair", "", ""
            )
            or on (cluster, node) label_replace(
              nvidia_remediator_node_fence{state=~"Fenced|Cordoned"}, "state", "fenced", "", ""
            ),
            "cause", "$1", "checks", "(.*)"
          )))
          * on (cluster, node) group_left () node:nvidia_gpus_expected:count
      - record: node:nvidia_gpus_available:count
        expr: |
          (
            sum by (cluster, node) (max by (cluster, node, uuid) (nvidia_smi_gpu_up{node!=""}))
            unless on (cluster, node) node:nvidia_gpus_withheld:count
          )
          or on (cluster, node) 0 * node:nvidia_gpus_expected:count
      - record: node:nvidia_gpus_unavailable:count
        expr: |
          node:nvidia_gpus_withheld:count
          or (
            label_replace(label_replace(
              count by (cluster, node) (max by (cluster, node, uuid) (nvidia_smi_gpu_up{node!=""}) == 0),
              "state", "lost", "", ""), "cause", "not_answering", "", "")
            or label_replace(label_replace(
              (
                node:nvidia_gpus_expected:count
                  - on (cluster, node) count by (cluster, node) (group by (cluster, node, uuid) (nvidia_smi_gpu_up))
                or on (cluster, node) 1 * node:nvidia_gpus_expected:count
              ) > 0,
              "state", "absent", "", ""), "cause", "not_reported", "", "")
          ) unless on (cluster, node) node:nvidia_gpus_withheld:count
      # This has one sample for each outage, at its end. It reads the start that the next rule recorded a minute ago.
      # The shortest are left out, since a restart of the exporter is no repair.
      - record: node:nvidia_gpu_outage_duration:seconds
        expr: |
          (time() - node:nvidia_gpu_outage_start:timestamp_seconds > 150)
          and on (cluster, node) (node:nvidia_gpus_available:count >= on (cluster, node) node:nvidia_gpus_expected:count)
      - record: node:nvidia_gpu_outage_start:timestamp_seconds
        expr: |
          (
            1 * node:nvidia_gpu_outage_start:timestamp_seconds
            or on (cluster, node) time() + 0 * node:nvidia_gpus_expected:count
          )
          and on (cluster, node) (node:nvidia_gpus_available:count < on (cluster, node) node:nvidia_gpus_expected:count)
