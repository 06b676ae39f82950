{{- include "nvidia-gpu-exporter.prepare" . -}}
{{- /* A template, because Helm neither upgrades crds/ nor installs it when an existing release turns this on. */ -}}
{{- if .Values.remediator.enabled -}}
{{- $text := "type: string, maxLength: 1000" -}}
{{- $name := "type: string, maxLength: 64, pattern: '^[a-z0-9_]*$'" -}}
{{- $names := printf "type: array, maxItems: 64, items: {%s}" $name -}}
{{- $lines := printf "type: array, maxItems: 10, items: {%s}" $text -}}
{{- $disruption := "type: string, enum: [none, runtime_restart, drain, reboot]" -}}
{{- $steps := printf "type: array, maxItems: 64, items: {type: object, properties: {summary: {%s}, state: {%s}, detail: {%s}}}" $text $name $text -}}
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: gpurepairs.nvidia-gpu-exporter.io
  labels:
    {{- include "nvidia-gpu-exporter.partLabels" (list . "remediator") | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  group: nvidia-gpu-exporter.io
  scope: Namespaced
  names:
    kind: GpuRepair
    listKind: GpuRepairList
    plural: gpurepairs
    singular: gpurepair
  versions:
    - name: v1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Node, type: string, jsonPath: .spec.node}
        - {name: Checks, type: string, jsonPath: .spec.checks}
        - {name: Phase, type: string, jsonPath: .status.phase}
        - {name: Reason, type: string, jsonPath: .status.reason}
        - {name: Fence, type: string, jsonPath: .status.fence}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Held, type: boolean, jsonPath: .status.held, priority: 1}
        - {name: Message, type: string, jsonPath: .status.message, priority: 1}
      schema:
        openAPIV3Schema:
          description: One incident on one GPU node, from the alert to its end.
          type: object
          required: [spec]
          properties:
            spec:
              description: What the alerts named. It is a hint; the node's agent decides what really fails.
              type: object
              required: [node, checks]
              properties:
                node:
                  description: The node's name.
                  type: string
                  maxLength: 253
                  pattern: '^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$'
                  x-kubernetes-validations:
                    - {rule: self == oldSelf, message: a repair cannot move to another node}
                checks: { {{- $names }}, minItems: 1, description: The checks that may be repaired.}
                alerts:
                  description: The alerts that it answers, each as its name and a digest that repeats share.
                  type: array
                  maxItems: 64
                  items: {type: string, maxLength: 100}
            status:
              description: The controller writes all but `agent`.
              type: object
              default: {}
              properties:
                phase:
                  type: string
                  default: Pending
                  enum:
                    [Pending, AwaitingApproval, Queued, Draining, Repairing, Verifying, Succeeded, NotNeeded, Refused, Failed, Cancelled]
                reason: {type: string, description: "Why it is in this phase, in a word."}
                message: {type: string, description: "The same for people, with what to do next."}
                since: {type: string, format: date-time, description: When it entered this phase.}
                round: {type: integer, default: 1, description: Rises whenever the controller wants a new diagnosis.}
                ticket: {type: integer, description: The number of its place in the budget.}
                held: {type: boolean, description: "The node is under repair, or kept out of service until it is released."}
                cancelling: {type: boolean, description: The agent is asked to stop before its next step.}
                released: {type: boolean, description: A person has given the node back.}
                nodeUid: {type: string, description: The Node that was admitted.}
                machine: {type: string, description: The machine behind it. Another of the same name is left alone.}
                gpus: {type: integer, description: How many GPUs must be allocatable before the node goes back.}
                devicePlugins: {type: array, items: {type: string}, description: The UIDs of the pods to restart by then.}
                restarts: {type: array, items: {type: string}, description: The UIDs of the pods whose restart is the repair.}
                faults:
                  description: The confirmed faults for which new work is kept off the node, also after the repair's end.
                  type: array
                  items: {type: string}
                fence: {type: string, description: "What has come of that: Fenced, Cordoned, OverCap or OnlyNode."}
                approval: {type: string, description: "The value that is asked for, where one approval may cover many nodes."}
                drain:
                  description: What the plan would cost the node's pods, when they were last listed. Each list is cut to 50.
                  type: object
                  properties:
                    planHash: {type: string}
                    pods: {type: array, items: {type: string}, description: Those that it would evict.}
                    jobs: {type: array, items: {type: string}, description: Those that a deferrable repair waits for.}
                evicted:
                  description: The pods that it has evicted.
                  type: array
                  items:
                    type: object
                    properties:
                      pod: {type: string}
                      uid: {type: string}
                      owner: {type: string}
                      time: {type: string, format: date-time}
                found:
                  description: Other people's marks on the node when it was admitted. They are not undone.
                  type: object
                  properties:
                    cordoned: {type: boolean}
                    annotations: {type: array, items: {type: string}}
                validation:
                  description: The user's pod that the node must pass after its repair.
                  type: object
                  properties:
                    pod: {type: string}
                    started: {type: string, format: date-time}
                    pods: {type: integer, description: "How many have been made, since the kubelet may refuse one."}
                    result: {type: string, description: "passed, fault or unknown, once it has ended by itself."}
                    log: {type: string, description: "The end of a failed pod's log, or why there is no pod."}
                attempts:
                  description: What was admitted, and what came of it.
                  type: array
                  items:
                    type: object
                    required: [started]
                    properties:
                      started: {type: string, format: date-time}
                      ended: {type: string, format: date-time}
                      planHash: {type: string}
                      checks: {type: array, items: {type: string}, description: What the plan was made for.}
                      faults: {type: array, items: {type: string}, description: Those of them that it counts against.}
                      repairs: {type: array, items: {type: string}}
                      disruption: { {{- $disruption -}} }
                      quarantine: {type: string, description: "Why the node is taken out of service, in place of the plan."}
                      urgent: {type: boolean, description: "The fault had broken the running jobs, so they were not waited for."}
                      gpuTestSeconds: {type: integer, description: The length of the GPU test that must follow it.}
                      outcome:
                        description: A withdrawn attempt never ran, and does not count towards the cap.
                        type: string
                        enum: [running, succeeded, failed, cancelled, withdrawn]
                      message: {type: string}
                      steps: { {{- $steps -}} }
                agent:
                  description: What the node's agent reports. It may write nothing else.
                  type: object
                  properties:
                    round: {type: integer, description: The round that this answers.}
                    confirmed: {type: boolean, description: The plan was made again after admission.}
                    acknowledged: {type: boolean, description: A release has reached the node.}
                    cleared: { {{- $names }}, description: Those of an ended repair's faults that have gone since.}
                    plan:
                      type: object
                      properties:
                        checks: { {{- $names }}, description: What the agent was asked about.}
                        findings:
                          description: Those of them that fail, with the evidence.
                          type: array
                          maxItems: 64
                          items:
                            type: object
                            properties:
                              check: { {{- $name -}} }
                              summary: { {{- $text -}} }
                              evidence: { {{- $lines -}} }
                              impact: { {{- $name }}, description: "alert_only, deferrable or urgent."}
                        unknown: { {{- $text }}, description: Why some have no verdict.}
                        refused: { {{- $text }}, description: Why the agent will not repair it.}
                        steps: {type: array, maxItems: 64, items: { {{- $text -}} }}
                        notes: { {{- $lines -}} }
                        repairs: { {{- $names }}, description: "The kinds of repair, as the policy names them."}
                        disruption: { {{- $disruption -}} }
                        hash: { {{- $name }}, description: What an approval is bound to.}
                    run:
                      type: object
                      properties:
                        state:
                          type: string
                          enum: [starting, running, rebooting, succeeded, failed, cancelled, declined]
                        gpuTest: { {{- $name }}, description: "required, passed, fault or unknown."}
                        message: { {{- $text -}} }
                        steps: { {{- $steps -}} }
{{- end }}
