{{- $_ := include "nvidia-gpu-exporter.prepare" . }}
{{- if .Values.grafanaDashboard.enabled }}
{{- /*
Each dashboard is compacted, and has a ConfigMap of its own: `kubectl apply` keeps a copy of an object in an annotation,
which may hold 256 KiB. The fleet's has the name that all of them shared in release 0.1.0.
*/}}
{{- range $path, $_ := .Files.Glob "files/dashboards/*.json" }}
{{- $subject := base $path | trimSuffix ".json" | trimPrefix "nvidia-gpu-" }}
{{- $suffix := eq $subject "fleet" | ternary "dashboards" (print "dashboard-" $subject) }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "nvidia-gpu-exporter.suffixed" (list $ $suffix) | quote }}
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "nvidia-gpu-exporter.labels" $ | nindent 4 }}
    {{ $.Values.grafanaDashboard.label | quote }}: {{ $.Values.grafanaDashboard.labelValue | quote }}
  {{- with $.Values.grafanaDashboard.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
data:
  {{ base $path }}: {{ $.Files.Get $path | mustFromJson | toRawJson | quote }}
{{- end }}
{{- end }}
