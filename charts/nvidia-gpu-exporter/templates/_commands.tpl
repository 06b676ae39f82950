{{/* The commands that the alerts' descriptions give, and ${node}, as YAML. Helm installs nothing on a node itself. */}}
{{- define "nvidia-gpu-exporter.commands" -}}
{{- $words := dict "doctor" "nvidia-gpu-exporter doctor" "ack" "nvidia-gpu-remediator ack" "smi" "nvidia-smi -q" }}
{{- if .Values.host.rules.kubectl }}
  {{- $flags := concat (include "nvidia-gpu-exporter.checkFlags" . | fromYamlArray) (include "nvidia-gpu-exporter.judgingFlags" . | fromJsonArray) }}
  {{- $quoted := list }}
  {{- range $flags }}
    {{- $safe := regexMatch `^[\w@%+=:,./-]+$` . }}
    {{- $quoted = append $quoted ($safe | ternary . (printf "'%s'" (replace "'" `'\''` .))) }}
  {{- end }}
  {{- $inHostPod := include "nvidia-gpu-exporter.exec" (list . "host") }}
  {{- $_ := set $words "smi" (printf "%s %s" (include "nvidia-gpu-exporter.exec" (list . "")) $words.smi) }}
  {{- $_ := set $words "ack" (printf "%s %s %s" $inHostPod $words.ack (join " " $quoted)) }}
  {{- $_ := set $words "doctor" (printf "%s %s %s" $inHostPod $words.doctor (join " " $quoted)) }}
  {{- if not .Values.host.enabled }}{{ $_ := set $words "doctor" $words.smi }}{{ end }}
{{- end }}
{{- range $name, $command := $words }}
  {{- $_ := set $words $name (printf "`%s`%s" $command ($.Values.host.rules.kubectl | ternary "" " on the node")) }}
{{- end }}
{{- toYaml (set $words "node" "{{ or $labels.node $labels.instance }}") }}
{{- end }}

{{/* (root, part): the start of a command that runs in that part's pod on an alert's node. */}}
{{- define "nvidia-gpu-exporter.exec" -}}
{{- $kubectl := printf "kubectl -n %s" (first .).Release.Namespace }}
{{- $selector := list }}
{{- range $key, $value := include "nvidia-gpu-exporter.selector" . | fromYaml }}
  {{- $selector = append $selector (printf "%s=%s" $key $value) }}
{{- end }}
{{- $pod := printf "%s get pod -l %s --field-selector spec.nodeName={{ $labels.node }} -o name" $kubectl (join "," $selector) }}
{{- printf "%s exec $(%s) -c exporter --" $kubectl $pod }}
{{- end }}

{{/* Those of host.extraArgs that change how a node is judged, as JSON. */}}
{{- define "nvidia-gpu-exporter.judgingFlags" -}}
{{- $flags := list }}
{{- $judging := false }}
{{- range .Values.host.extraArgs }}
  {{- $word := include "nvidia-gpu-exporter.text" . }}
  {{- if hasPrefix "--" $word }}{{ $judging = regexMatch `^--(expect|host|no-host)\.` $word }}{{ end }}
  {{- if $judging }}{{ $flags = append $flags $word }}{{ end }}
{{- end }}
{{- toJson $flags }}
{{- end }}
