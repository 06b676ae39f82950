{{/*
Each file in files/rules/ is one rule group. The files are data, not templates, so Prometheus's own {{ }} stand in them
as they are. A rule there has:

  values    where its settings are in the chart's values, such as host.rules.gpuLost
  defaults  those settings: enabled (true if absent), for, severity, and any that the rule uses as ${name}
  alert, expr, labels, summary, description
  runbook   its section under docs/; alerts.md#<alert> if absent

and may have these, which _summary.tpl uses:

  action, priority  what the node's summary tells a person to do, if no other alert there has a higher priority
  degrades          true for a warning that raises NvidiaGpuNodeDegraded
  inhibits          {alerts, equal}: the alerts that this one explains, and the labels that they must share with it

A file with `needs: remediator` counts only while remediator.enabled is true.
${keepOnly} lists host.rules.keepLabels, for the `by` of a rule about the whole fleet.
${node} is the node's name, or the instance where targets have no node label.
${doctor}, ${ack} and ${smi} are commands for the alert's node, in backquotes; see _commands.tpl.
*/}}
{{- define "nvidia-gpu-exporter.ruleGroups" -}}
{{- $sources := include "nvidia-gpu-exporter.ruleSources" . | fromJsonArray }}
{{- $words := include "nvidia-gpu-exporter.commands" . | fromYaml }}
{{- $words = merge $words (include "nvidia-gpu-exporter.summaryWords" (list . $sources) | fromJson) }}
{{- $summaries := list }}
{{- range $sources }}
  {{- if and .isSummary .settings.enabled }}{{ $summaries = append $summaries . }}{{ end }}
{{- end }}
{{- /*
Prometheus evaluates a group's rules in order, but each group at another time. An alert that raises a summary therefore
moves into the summary's group, ahead of it. The two then reach Alertmanager together, and only the summary is sent on.
*/}}
{{- $names := list }}
{{- $byGroup := dict }}
{{- range $sources }}
  {{- if and .settings.enabled (not .isSummary) (or (not .needs) (index $.Values (.needs | default "")).enabled) }}
    {{- $group := .group }}
    {{- if and $summaries (or .raises .explainsNodes) }}{{ $group = (first $summaries).group }}{{ end }}
    {{- $names = append $names $group }}
    {{- $_ := set $byGroup $group (append (get $byGroup $group | default list) .) }}
  {{- end }}
{{- end }}
{{- range $summaries }}
  {{- $names = append $names .group }}
  {{- $_ := set $byGroup .group (append (get $byGroup .group | default list) .) }}
{{- end }}
{{- $groups := list }}
{{- range $name := uniq $names }}
  {{- $rules := list }}
  {{- range get $byGroup $name }}
    {{- $rules = append $rules (include "nvidia-gpu-exporter.rule" (list $ . $words) | fromJson) }}
  {{- end }}
  {{- $groups = append $groups (dict "name" $name "rules" $rules) }}
{{- end }}
{{- if .Values.host.rules.reliability.enabled }}
  {{- $groups = concat $groups (.Files.Get "files/recording-rules.yaml" | fromYaml).groups }}
{{- end }}
{{- toYaml (dict "groups" $groups) }}
{{- end }}

{{/*
Every rule's source as JSON, whether it is on or not. Each also gets its file's `group` and `needs`, its `settings`, and:

  isSummary      whether it is one of the summaries
  ofANode        whether it is about one node's GPUs or host, so that the node's summary stands for it
  raises         "unhealthy" or "degraded", if it raises that summary
  explainsNodes  whether it inhibits alerts of single nodes
*/}}
{{- define "nvidia-gpu-exporter.ruleSources" -}}
{{- $sources := list }}
{{- $known := list }}
{{- $ofANode := printf "^%s$" (include "nvidia-gpu-exporter.nodeAlerts" .) }}
{{- range $path, $_ := .Files.Glob "files/rules/*.yaml" }}
  {{- $file := $.Files.Get $path | fromYaml }}
  {{- range $source := required (printf "%s has no rules: %v" $path $file.Error) $file.rules }}
    {{- $known = append $known $source.values }}
    {{- $given := $.Values }}
    {{- range splitList "." $source.values }}
      {{- $given = index $given . | default dict }}
    {{- end }}
    {{- $settings := dict "enabled" true }}
    {{- range list $source.defaults $given }}
      {{- range $name, $value := . }}
        {{- if not (kindIs "invalid" $value) }}
          {{- $_ := set $settings $name $value }}
        {{- end }}
      {{- end }}
    {{- end }}
    {{- $more := dict "group" $file.name "needs" $file.needs "settings" $settings }}
    {{- $_ := set $more "isSummary" (eq (base $path) "summary.yaml") }}
    {{- $_ := set $more "ofANode" (and (regexMatch $ofANode $source.alert) (not $more.isSummary)) }}
    {{- $_ := set $more "explainsNodes" (and (hasKey $source "inhibits") (not $file.needs)) }}
    {{- if and $more.ofANode (eq $settings.severity "critical") }}
      {{- $_ := set $more "raises" "unhealthy" }}
    {{- else if and $source.degrades (eq $settings.severity "warning") }}
      {{- $_ := set $more "raises" "degraded" }}
    {{- end }}
    {{- range $key, $value := $more }}{{ $_ := set $source $key $value }}{{ end }}
    {{- $sources = append $sources $source }}
  {{- end }}
{{- end }}
{{- range $check, $_ := .Values.host.rules.checks }}
  {{- if not (has (print "host.rules.checks." $check) $known) }}
    {{- fail (printf "host.rules.checks.%s: there is no such check. Use a name from docs/runbook.md, such as cdi_stale" $check) }}
  {{- end }}
{{- end }}
{{- toJson $sources }}
{{- end }}

{{/* One rule as JSON. Takes the root context, the rule's source, and the words that any rule may use as ${name}. */}}
{{- define "nvidia-gpu-exporter.rule" -}}
{{- $root := index . 0 }}{{ $source := index . 1 }}{{ $words := index . 2 }}
{{- $settings := $source.settings }}
{{- $texts := pick $source "expr" "summary" "description" }}
{{- range $key, $text := $texts }}
  {{- /* The words are filled in twice, because some of them hold others. */}}
  {{- range list $settings $words $words }}
    {{- range $name, $value := . }}
      {{- $text = replace (printf "${%s}" $name) (join "|" $value) $text }}
    {{- end }}
  {{- end }}
  {{- $_ := set $texts $key (trim $text) }}
{{- end }}
{{- $expr := $texts.expr }}
{{- if and $root.Values.remediator.enabled $source.ofANode }}
  {{- $expr = include "nvidia-gpu-exporter.unlessRepairing" (list $source.alert $expr) }}
{{- end }}
{{- $section := $source.runbook | default (print "alerts.md#" (lower $source.alert)) }}
{{- $annotations := set (omit $texts "expr") "runbook" (print "docs/" $section) }}
{{- with $root.Values.host.rules.docsUrl }}
  {{- $_ := set $annotations "runbook_url" (printf "%s/%s" (trimSuffix "/" .) $section) }}
{{- end }}
{{- $labels := set ($source.labels | default dict) "severity" $settings.severity }}
{{- $rule := dict "alert" $source.alert "expr" $expr "labels" $labels "annotations" $annotations }}
{{- with $settings.for }}
  {{- $_ := set $rule "for" . }}
{{- end }}
{{- toJson $rule }}
{{- end }}

{{/*
(alert, expr): a repair stops the GPU's clients, unloads the driver and reboots, and none of that is news. So no alert
begins on a node while a repair runs there. One that fires already goes on.
*/}}
{{- define "nvidia-gpu-exporter.unlessRepairing" -}}
(
{{ last . | indent 2 }}
) unless on (node) (
  nvidia_remediator_repair_phase_start_timestamp_seconds{phase=~"Repairing|Verifying"}
    unless on (node) ALERTS{alertname="{{ first . }}", alertstate="firing"}
)
{{- end }}

{{/* An Xid in both tiers would alert twice, with contrary advice. Takes the prometheusRule values. */}}
{{- define "nvidia-gpu-exporter.checkXidTiers" -}}
{{- if and (.xidCritical).enabled (.xidWarning).enabled }}
  {{- range $code := toStrings .xidWarning.codes }}
    {{- if has $code (toStrings $.xidCritical.codes) }}
      {{- fail (printf "Xid %s is in both prometheusRule.xidCritical.codes and prometheusRule.xidWarning.codes. Remove it from one of them" $code) }}
    {{- end }}
  {{- end }}
{{- end }}
{{- end }}
