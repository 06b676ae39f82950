{{- include "nvidia-gpu-exporter.prepare" . -}}
{{- if .Values.service.enabled -}}
{{- $name := include "nvidia-gpu-exporter.suffixed" (list . "test") -}}
{{- $settings := dict
  "METRICS_PATH" .Values.telemetryPath
  "GPU_SERVICE" (include "nvidia-gpu-exporter.fullname" .)
  "GPU_SERVICE_PORT" (int .Values.service.port)
  "GPU_PODS" $name
  "GPU_PORT" (int .Values.port)
  "GPU_SECURED" (not (empty (include "nvidia-gpu-exporter.secured" .Values.extraArgs))) -}}
{{- if .Values.host.enabled -}}
  {{- $_ := set $settings "HOST_SERVICE" (include "nvidia-gpu-exporter.suffixed" (list . "host")) -}}
  {{- $_ := set $settings "HOST_PORT" (int .Values.host.port) -}}
  {{- $_ := set $settings "HOST_SECURED" (not (empty (include "nvidia-gpu-exporter.secured" .Values.host.extraArgs))) -}}
{{- end -}}
{{- /* It lists the gpu pods in DNS, so that the test needs no rights. Having no port, it is no scrape target. */ -}}
apiVersion: v1
kind: Service
metadata:
  name: {{ quote $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "nvidia-gpu-exporter.partLabels" (list . "test") | nindent 4 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "nvidia-gpu-exporter.selector" (list . "") | nindent 4 }}
---
apiVersion: v1
kind: Pod
metadata:
  name: {{ quote $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "nvidia-gpu-exporter.partLabels" (list . "test") | nindent 4 }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  restartPolicy: Never
  automountServiceAccountToken: false
  enableServiceLinks: false
  {{- pick .Values "imagePullSecrets" "nodeSelector" "tolerations" | include "nvidia-gpu-exporter.given" | nindent 2 }}
  containers:
    - name: test
      {{- with .Values.test.image }}
      image: {{ include "nvidia-gpu-exporter.text" .tag | print .repository ":" | quote }}
      imagePullPolicy: {{ .pullPolicy }}
      {{- end }}
      command:
        - sh
        - -c
        - |
          {{- .Files.Get "files/test.sh" | trim | nindent 10 }}
      env:
        {{- range $variable, $value := $settings }}
        - name: {{ $variable }}
          value: {{ quote $value }}
        {{- end }}
      securityContext:
        runAsUser: 65534
        {{- include "nvidia-gpu-exporter.restricted" . | nindent 8 }}
{{- end }}
