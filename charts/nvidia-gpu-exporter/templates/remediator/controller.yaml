{{- include "nvidia-gpu-exporter.prepare" . -}}
{{- $remediator := .Values.remediator -}}
{{- if $remediator.enabled -}}
{{- if not .Values.host.enabled -}}
  {{- fail "remediator.enabled needs host.enabled: the agent runs in the host pod. Set host.enabled to true." -}}
{{- end -}}
{{- $name := include "nvidia-gpu-exporter.suffixed" (list . "remediator") -}}
{{- $labels := include "nvidia-gpu-exporter.partLabels" (list . "remediator") -}}
{{- $controller := $remediator.controller -}}
{{- $tls := $remediator.webhook.tlsSecret -}}
{{- if and $remediator.fenceOnly (not $remediator.policy.fence.enabled) -}}
  {{- fail "remediator.fenceOnly would do nothing, since remediator.policy.fence.enabled is false. Change one of them." -}}
{{- end -}}
{{- $policy := set (set (deepCopy $remediator.policy) "version" 1) "dryRun" $remediator.dryRun -}}
{{- /* The validation pod is an object of its own, which the policy only names. */ -}}
{{- $template := $policy.validation.pod.spec | empty | ternary "" (include "nvidia-gpu-exporter.suffixed" (list . "validation")) -}}
{{- $_ := set $policy.validation "pod" (dict "template" $template "timeout" $policy.validation.pod.timeout) -}}
{{- $policy = set $policy "fenceOnly" $remediator.fenceOnly | toPrettyJson -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- $labels | nindent 4 }}
data:
  policy.yaml: |
    {{- $policy | nindent 4 }}
  {{- if $tls }}
  webhook.yaml: |
    tls_server_config: {cert_file: /etc/remediator/tls/tls.crt, key_file: /etc/remediator/tls/tls.key}
  {{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- $labels | nindent 4 }}
spec:
  replicas: {{ int $controller.replicas }}
  {{- /* No surge: an old pod and a new one would work by different policies. Alertmanager tries again meanwhile. */}}
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 100%}
  selector:
    matchLabels:
      {{- include "nvidia-gpu-exporter.selector" (list . "remediator") | nindent 6 }}
  template:
    metadata:
      labels:
        {{- $own := set (deepCopy $controller.podLabels) "nvidia-gpu-exporter.io/controller" "true" }}
        {{- include "nvidia-gpu-exporter.labelsWith" (list . "remediator" $own) | nindent 8 }}
      annotations:
        {{- set (deepCopy $controller.podAnnotations) "checksum/policy" (sha256sum $policy) | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ $name }}
      automountServiceAccountToken: true
      enableServiceLinks: false
      {{- with pick $controller "nodeSelector" | merge (pick .Values "imagePullSecrets" "priorityClassName") | include "nvidia-gpu-exporter.given" }}
      {{- nindent 6 . }}
      {{- end }}
      {{- /* In a small cluster it must be able to start on a node that it has cordoned or fenced. */}}
      tolerations:
        - {key: node.kubernetes.io/unschedulable, operator: Exists, effect: NoSchedule}
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
        - {key: nvidia-gpu-exporter.io/unhealthy, operator: Exists, effect: NoSchedule}
        {{- with $controller.tolerations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      affinity:
        {{- with $controller.affinity }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              preference:
                matchExpressions:
                  - {key: nvidia.com/gpu.present, operator: NotIn, values: ["true"]}
                  - {key: feature.node.kubernetes.io/pci-10de.present, operator: NotIn, values: ["true"]}
                  {{- range $key, $value := .Values.host.nodeSelector | default .Values.nodeSelector }}
                  {{- if not (hasPrefix "kubernetes.io/" $key) }}
                  - {key: {{ quote $key }}, operator: NotIn, values: [{{ quote $value }}]}
                  {{- end }}
                  {{- end }}
        {{- end }}
      containers:
        - name: controller
          {{- include "nvidia-gpu-exporter.image" . | nindent 10 }}
          command: [nvidia-gpu-remediator, controller]
          args:
            - {{ print "--namespace=" .Release.Namespace | quote }}
            - --policy=/etc/remediator/config/policy.yaml
            - --webhook.token-file=/etc/remediator/token/token
            {{- if $tls }}
            - --webhook.config.file=/etc/remediator/config/webhook.yaml
            {{- end }}
            {{- with include "nvidia-gpu-exporter.alertmanagerFlags" . | trim }}
            {{- nindent 12 . }}
            {{- end }}
            - --log.level={{ .Values.log.level }}
            - --log.format={{ .Values.log.format }}
          env:
            - name: NVIDIA_VISIBLE_DEVICES
              value: void
          ports:
            - {name: webhook, containerPort: 9837}
            - {name: http, containerPort: 9838}
          securityContext:
            {{- include "nvidia-gpu-exporter.restricted" . | nindent 12 }}
            readOnlyRootFilesystem: true
          {{- include "nvidia-gpu-exporter.startupProbe" . | nindent 10 }}
          livenessProbe:
            httpGet: {path: /-/healthy, port: http}
            timeoutSeconds: 10
          {{- /* Not /-/ready: a controller that has lost the API server must stay a target, to say so. */}}
          readinessProbe:
            httpGet: {path: /-/healthy, port: http}
            timeoutSeconds: 10
          {{- include "nvidia-gpu-exporter.resources" $controller.resources | nindent 10 }}
          volumeMounts:
            - {name: config, mountPath: /etc/remediator/config, readOnly: true}
            - {name: token, mountPath: /etc/remediator/token, readOnly: true}
            {{- if $tls }}
            - {name: tls, mountPath: /etc/remediator/tls, readOnly: true}
            {{- end }}
            {{- if $remediator.alertmanager.existingSecret }}
            - {name: alertmanager, mountPath: /etc/remediator/alertmanager, readOnly: true}
            {{- end }}
      volumes:
        - name: config
          configMap: {name: {{ $name }}}
        - name: token
          secret: {secretName: {{ include "nvidia-gpu-exporter.webhookSecret" . | quote }}}
        {{- if $tls }}
        - name: tls
          secret: {secretName: {{ quote $tls }}}
        {{- end }}
        {{- with $remediator.alertmanager.existingSecret }}
        - name: alertmanager
          secret: {secretName: {{ quote . }}}
        {{- end }}
{{- if or .Values.serviceMonitor.enabled .Values.podMonitor.enabled }}
{{- $monitor := .Values.podMonitor.enabled | ternary .Values.podMonitor .Values.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: {{ .Values.podMonitor.enabled | ternary "PodMonitor" "ServiceMonitor" }}
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "nvidia-gpu-exporter.labelsWith" (list . "remediator" $monitor.additionalLabels) | nindent 4 }}
spec:
  namespaceSelector:
    matchNames: [{{ .Release.Namespace | quote }}]
  selector:
    matchLabels:
      {{- include "nvidia-gpu-exporter.selector" (list . "remediator") | nindent 6 }}
  {{ .Values.podMonitor.enabled | ternary "podMetricsEndpoints" "endpoints" }}:
    - port: http
      {{- /* A repair's `node` is the one under repair, not the one that the controller runs on. */}}
      honorLabels: true
      {{- with pick $monitor "interval" "scrapeTimeout" | include "nvidia-gpu-exporter.given" }}
      {{- nindent 6 . }}
      {{- end }}
      relabelings:
        - action: replace
          sourceLabels: [__meta_kubernetes_pod_node_name]
          targetLabel: node
        {{- with $monitor.relabelings }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- end }}
{{- end }}
