{{- include "nvidia-gpu-exporter.prepare" . -}}
{{- $inhibit := .Values.host.rules.inhibit -}}
{{- if $inhibit.enabled -}}
{{- $remediator := .Values.remediator -}}
{{- if and $remediator.enabled (not $remediator.alertmanager.urls) (not (include "nvidia-gpu-exporter.discovers" .)) -}}
  {{- fail "host.rules.inhibit.enabled would starve the remediator: it gets its alerts only through the webhook, and Alertmanager sends an inhibited alert to nobody. Set remediator.alertmanager.urls, or leave the inhibit rules off." -}}
{{- end -}}
{{- $labels := merge dict $inhibit.additionalLabels $remediator.alertmanagerConfig.additionalLabels -}}
{{- /* It has no route, so no alert changes its receiver. The Operator confines it to alerts with this namespace. */ -}}
apiVersion: monitoring.coreos.com/v1alpha1
kind: AlertmanagerConfig
metadata:
  name: {{ include "nvidia-gpu-exporter.suffixed" (list . "inhibit") | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "nvidia-gpu-exporter.labelsWith" (list . "" $labels) | nindent 4 }}
spec:
  inhibitRules:
    {{- include "nvidia-gpu-exporter.inhibitRules" . | nindent 4 }}
{{- end }}
