{{/*
The per-node summaries and the inhibit rules. Both follow from the rules' names and severities, and from the keys that
_rules.tpl describes, so a new alert takes part without being listed anywhere.
*/}}
{{- define "nvidia-gpu-exporter.nodeAlerts" }}Nvidia(Gpu|Host|Switch).+{{ end }}
{{- define "nvidia-gpu-exporter.summaryAlerts" }}NvidiaGpuNode(Unhealthy|Degraded){{ end }}

{{/* (root, sources): what files/rules/summary.yaml uses as ${name}, as JSON. */}}
{{- define "nvidia-gpu-exporter.summaryWords" -}}
{{- $root := first . }}{{ $sources := last . }}
{{- $ofANode := printf `alertname=~"%s", alertname!~"%s"` (include "nvidia-gpu-exporter.nodeAlerts" .) (include "nvidia-gpu-exporter.summaryAlerts" .) }}
{{- $explained := "" }}
{{- range $sources }}
  {{- if .explainsNodes }}
    {{- $targets := printf `present_over_time(ALERTS{alertname=~"%s"}[10m])` (join "|" .inhibits.alerts) }}
    {{- $source := printf `present_over_time(ALERTS{alertname="%s", alertstate="firing"}[15m])` .alert }}
    {{- $equal := concat $root.Values.host.rules.keepLabels (.inhibits.equal | default list) | uniq | join ", " }}
    {{- $explained = printf "%s\n  unless (\n    %s\n      and on (%s) %s\n  )" $explained $targets $equal $source }}
  {{- end }}
{{- end }}
{{- $words := dict "ofANode" $ofANode "unlessExplained" $explained "remediator" "" }}
{{- $_ := set $words "keep" (prepend $root.Values.host.rules.keepLabels "node" | uniq | join ", ") }}
{{- $_ := set $words "keepOnly" ($root.Values.host.rules.keepLabels | uniq | join ", ") }}
{{- $_ := set $words "degrading" (include "nvidia-gpu-exporter.degrading" $sources) }}
{{- $_ := set $words "unhealthyAction" (include "nvidia-gpu-exporter.action" (list $sources "unhealthy")) }}
{{- $_ := set $words "degradedAction" (include "nvidia-gpu-exporter.action" (list $sources "degraded")) }}
{{- $_ := set $words "details" ($root.Files.Get "files/summary-details.tmpl" | trim) }}
{{- if and $root.Values.remediator.enabled (not $root.Values.remediator.dryRun) }}
  {{- $command := printf "kubectl -n %s get gpurepairs -l nvidia-gpu-exporter.io/node={{ $labels.node }}" $root.Release.Namespace }}
  {{- $_ := set $words "remediator" (printf "\nFirst see whether the remediator has it in hand: `%s`" $command) }}
{{- end }}
{{- toJson $words }}
{{- end }}

{{/* The names of the warnings that raise NvidiaGpuNodeDegraded, as a regular expression. Takes the sources. */}}
{{- define "nvidia-gpu-exporter.degrading" -}}
{{- $names := list }}
{{- range . }}{{ if .degrades }}{{ $names = append $names .alert }}{{ end }}{{ end }}
{{- join "|" $names }}
{{- end }}

{{/*
(sources, summary): a Prometheus template that gives the action of the node's alert with the highest priority. Pending
alerts count, since the check that knows the cure often waits longer than the first sign of the fault.
*/}}
{{- define "nvidia-gpu-exporter.action" -}}
{{- $branches := dict }}
{{- $summary := last . }}
{{- range first . }}
  {{- if and .settings.enabled .action (eq (.raises | default "") $summary) }}
    {{- $rank := printf "%03d %s" (sub 100 (int .priority)) .alert }}
    {{- $_ := set $branches $rank (printf "{{- else if match \" %s \" $active }}%s\n" .alert (trim .action)) }}
  {{- end }}
{{- end }}
{{- `{{ $active := " " }}` }}
{{ "{{- range query (printf `group by (alertname) (ALERTS{node=%q, ${ofANode}})` $labels.node) }}" }}
{{ `{{- $active = print $active .Labels.alertname " " }}{{ end }}` }}
{{ `{{- if eq $active " " }}No alert is left on this node. This one ends when the node has stayed well.` }}
{{ range $branches }}{{ . }}{{ end }}
{{- `{{- else }}Follow the runbook of the alerts below.{{ end }}` }}
{{- end }}

{{/* The inhibit rules, as the Prometheus Operator's AlertmanagerConfig has them. */}}
{{- define "nvidia-gpu-exporter.inhibitRules" -}}
{{- $sources := include "nvidia-gpu-exporter.ruleSources" . | fromJsonArray }}
{{- $keep := .Values.host.rules.keepLabels }}
{{- $sameNode := prepend $keep "node" | uniq | toJson -}}
- sourceMatch:
    - {name: alertname, matchType: "=", value: NvidiaGpuNodeUnhealthy}
  targetMatch:
    - {name: alertname, matchType: "=~", value: {{ include "nvidia-gpu-exporter.nodeAlerts" . | quote }}}
    - {name: alertname, matchType: "!=", value: NvidiaGpuNodeUnhealthy}
    - {name: severity, matchType: "=~", value: critical|warning}
  equal: {{ $sameNode }}
- sourceMatch:
    - {name: alertname, matchType: "=", value: NvidiaGpuNodeDegraded}
  targetMatch:
    - {name: alertname, matchType: "=~", value: {{ include "nvidia-gpu-exporter.degrading" $sources | quote }}}
    - {name: severity, matchType: "=", value: warning}
  equal: {{ $sameNode }}
{{- range $sources }}
{{- if .inhibits }}
- sourceMatch:
    - {name: alertname, matchType: "=", value: {{ .alert }}}
  targetMatch:
    - {name: alertname, matchType: "=~", value: {{ join "|" .inhibits.alerts | quote }}}
  equal: {{ concat $keep (.inhibits.equal | default list) | uniq | toJson }}
{{- end }}
{{- end }}
{{- end }}
