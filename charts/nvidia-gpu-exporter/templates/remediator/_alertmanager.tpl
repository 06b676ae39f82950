{{/* Not empty when the remediator is to get its alerts from an Alertmanager of the Prometheus Operator. */}}
{{- define "nvidia-gpu-exporter.hasOperator" -}}
{{- $operator := or .Values.prometheusRule.enabled (.Capabilities.APIVersions.Has "monitoring.coreos.com/v1alpha1/AlertmanagerConfig") -}}
{{- if and .Values.remediator.alertmanagerConfig.enabled $operator }}true{{ end -}}
{{- end -}}

{{/* Not empty when the controller looks for that Alertmanager's pods, to read their API. */}}
{{- define "nvidia-gpu-exporter.discovers" -}}
{{- $remediator := .Values.remediator -}}
{{- if not (or $remediator.alertmanager.urls $remediator.alertmanagerConfig.webhookRoute) -}}
  {{- include "nvidia-gpu-exporter.hasOperator" . -}}
{{- end -}}
{{- end -}}

{{/* The controller's flags for reading Alertmanager's API, as items of a list. */}}
{{- define "nvidia-gpu-exporter.alertmanagerFlags" -}}
{{- $alertmanager := .Values.remediator.alertmanager -}}
{{- if and $alertmanager.existingSecret (not $alertmanager.urls) -}}
  {{- fail "remediator.alertmanager.existingSecret needs remediator.alertmanager.urls, because a pod that was only discovered is sent no credentials." -}}
{{- end -}}
{{- if include "nvidia-gpu-exporter.discovers" . }}
- --alertmanager.discover
{{- end }}
{{- range $alertmanager.urls }}
- {{ print "--alertmanager.url=" . | quote }}
{{- end }}
{{- range $alertmanager.matchers }}
- {{ print "--alertmanager.matcher=" . | quote }}
{{- end }}
{{- if $alertmanager.existingSecret }}
- --alertmanager.secret-dir=/etc/remediator/alertmanager
{{- end }}
{{- end -}}
