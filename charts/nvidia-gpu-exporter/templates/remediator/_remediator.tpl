{{/* The cluster-wide objects' name. It has the namespace in it, since a release's name is unique only there. */}}
{{- define "nvidia-gpu-exporter.remediatorClusterName" -}}
{{- printf "%s-%s" .Release.Namespace (include "nvidia-gpu-exporter.suffixed" (list . "remediator")) -}}
{{- end -}}

{{- define "nvidia-gpu-exporter.webhookSecret" -}}
{{- .Values.remediator.webhook.existingSecret | default (include "nvidia-gpu-exporter.suffixed" (list . "remediator")) -}}
{{- end -}}

{{/* (root, tolerations): a DaemonSet's tolerations. Our pods must run on a fenced node, to see it recover. */}}
{{- define "nvidia-gpu-exporter.tolerations" -}}
{{- $tolerations := index . 1 | default list -}}
{{- if (index . 0).Values.remediator.enabled -}}
  {{- $tolerations = append $tolerations (dict "key" "nvidia-gpu-exporter.io/unhealthy" "operator" "Exists" "effect" "NoSchedule") -}}
{{- end -}}
{{- include "nvidia-gpu-exporter.given" (dict "tolerations" $tolerations) -}}
{{- end -}}

{{/* The host pod's second container. Of the two, only this one is privileged, and only this one is given a token. */}}
{{- define "nvidia-gpu-exporter.agent" -}}
{{- $agent := .Values.remediator.agent -}}
- name: agent
  {{- include "nvidia-gpu-exporter.image" . | nindent 2 }}
  command: [nvidia-gpu-remediator, agent]
  args:
    - {{ print "--namespace=" .Release.Namespace | quote }}
    - --node=$(NODE_NAME)
    - {{ print "--driver-pod-timeout=" .Values.remediator.policy.timeouts.driverPod | quote }}
    - --repeat-limit={{ int .Values.remediator.policy.repeatOffenders.limit }}
    - {{ print "--repeat-period=" .Values.remediator.policy.repeatOffenders.period | quote }}
    {{- include "nvidia-gpu-exporter.checkFlags" . | nindent 4 }}
    - --log.level={{ .Values.log.level }}
    - --log.format={{ .Values.log.format }}
    {{- /* It must judge the node as the exporter beside it does. */}}
    {{- range include "nvidia-gpu-exporter.judgingFlags" . | fromJsonArray }}
    - {{ quote . }}
    {{- end }}
    {{- range $agent.extraArgs }}
    - {{ quote . }}
    {{- end }}
  env:
    - name: NODE_NAME
      valueFrom:
        fieldRef:
          fieldPath: spec.nodeName
    - name: POD_NAME
      valueFrom:
        fieldRef:
          fieldPath: metadata.name
    - name: NVIDIA_VISIBLE_DEVICES
      value: void
    {{- with $agent.extraEnv }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
  securityContext:
    privileged: true
    runAsUser: 0
    runAsGroup: 0
  {{- include "nvidia-gpu-exporter.resources" $agent.resources | nindent 2 }}
  volumeMounts:
    - name: host-root
      mountPath: /host
      mountPropagation: HostToContainer
    - name: agent-token
      mountPath: /var/run/secrets/kubernetes.io/serviceaccount
      readOnly: true
    {{- with .Values.host.volumeMounts }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
{{- end -}}

{{/* A token bound to the pod names its node, which is what the admission policy goes by. */}}
{{- define "nvidia-gpu-exporter.agentToken" -}}
- name: agent-token
  projected:
    defaultMode: 0400
    sources:
      - serviceAccountToken:
          path: token
      - configMap:
          name: kube-root-ca.crt
          items:
            - key: ca.crt
              path: ca.crt
{{- end -}}
