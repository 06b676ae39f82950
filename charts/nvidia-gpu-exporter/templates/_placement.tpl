{{/*
Which nodes the two DaemonSets run on.

To have the GPUs to itself, the GPU Operator changes its nvidia.com/gpu.deploy.* labels from "true" to one of the values
below, and so does our controller. Nothing evicts a DaemonSet's pod. So the gpu pod, which holds the GPUs open, has to
leave by itself, and the host pod, which may be running the repair, has to stay.
*/}}
{{- define "nvidia-gpu-exporter.operatorPauses" -}}
["paused-for-driver-upgrade", "paused-for-mig-change"]
{{- end -}}

{{/* (affinity, expressions): adds the expressions to each required term of the affinity, in place. */}}
{{- define "nvidia-gpu-exporter.require" -}}
{{- $affinity := index . 0 }}{{ $expressions := index . 1 -}}
{{- $nodes := $affinity.nodeAffinity | default dict -}}
{{- $terms := ($nodes.requiredDuringSchedulingIgnoredDuringExecution).nodeSelectorTerms | default (list (dict)) -}}
{{- range $terms }}{{ $_ := set . "matchExpressions" (concat (.matchExpressions | default list) $expressions) }}{{ end -}}
{{- $_ := set $nodes "requiredDuringSchedulingIgnoredDuringExecution" (dict "nodeSelectorTerms" $terms) -}}
{{- $_ := set $affinity "nodeAffinity" $nodes -}}
{{- end -}}

{{/* The gpu pods' affinity. They leave a node whose GPUs must be free of clients, and one with only another vendor's. */}}
{{- define "nvidia-gpu-exporter.gpuAffinity" -}}
{{- $affinity := .Values.affinity | default dict | deepCopy -}}
{{- $ours := list -}}
{{- if .Values.remediator.enabled -}}
  {{- $ours = append $ours (dict "key" "nvidia-gpu-exporter.io/pause-gpu-clients" "operator" "DoesNotExist") -}}
{{- end -}}
{{- range $name, $vendor := include "nvidia-gpu-exporter.vendors" (list . "devicePlugins") | fromYaml -}}
  {{- if not $vendor.watched -}}
    {{- $ours = append $ours (dict "key" "nvidia-gpu-exporter.io/vendor" "operator" "NotIn" "values" (list $name)) -}}
  {{- end -}}
{{- end -}}
{{- /* `client` is new in Operator 26.7, and a label that somebody has set to "false" is never paused. Hence three. */ -}}
{{- $pauses := include "nvidia-gpu-exporter.operatorPauses" . | fromJsonArray -}}
{{- range list "client" "dcgm-exporter" "device-plugin" -}}
  {{- $ours = append $ours (dict "key" (print "nvidia.com/gpu.deploy." .) "operator" "NotIn" "values" $pauses) -}}
{{- end -}}
{{- include "nvidia-gpu-exporter.require" (list $affinity $ours) -}}
{{- toYaml (dict "affinity" $affinity) -}}
{{- end -}}

{{/* The host pods' nodeSelector and affinity. Where either asks for a deploy label, its paused values will do too. */}}
{{- define "nvidia-gpu-exporter.hostPlacement" -}}
{{- $selector := .Values.host.nodeSelector | default .Values.nodeSelector | default dict | deepCopy -}}
{{- $affinity := .Values.host.affinity | default .Values.affinity | default dict | deepCopy -}}
{{- range $key, $value := deepCopy $selector -}}
  {{- if and $value (hasPrefix "nvidia.com/gpu.deploy." $key) -}}
    {{- $_ := unset $selector $key -}}
    {{- include "nvidia-gpu-exporter.require" (list $affinity (list (dict "key" $key "operator" "In" "values" (list $value)))) -}}
  {{- end -}}
{{- end -}}
{{- $pauses := append (include "nvidia-gpu-exporter.operatorPauses" . | fromJsonArray) "paused-for-gpu-repair" -}}
{{- range (($affinity.nodeAffinity).requiredDuringSchedulingIgnoredDuringExecution).nodeSelectorTerms -}}
  {{- range .matchExpressions -}}
    {{- if and (hasPrefix "nvidia.com/gpu.deploy." .key) (eq .operator "In") (has "true" .values) -}}
      {{- $_ := set . "values" (concat .values $pauses | uniq) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- include "nvidia-gpu-exporter.given" (dict "nodeSelector" $selector "affinity" $affinity) -}}
{{- end -}}
