{{/*
The keys that the controller or the API server may add to the validation pod. None lets a container run or reach anything
else. The `free` ones may also differ from the template.
*/}}
{{- define "nvidia-gpu-exporter.addedKeys" -}}
free: [nodeName, activeDeadlineSeconds, resources, tolerations, nodeSelector, overhead, priority, priorityClassName,
  preemptionPolicy, imagePullSecrets, serviceAccount, sizeLimit, divisor]
defaulted: [dnsPolicy, schedulerName, terminationGracePeriodSeconds, enableServiceLinks, imagePullPolicy, terminationMessagePath,
  protocol, hostPort, apiVersion, defaultMode, expirationSeconds, volumeMode, type, metadata, scheme, timeoutSeconds,
  periodSeconds, successThreshold, failureThreshold]
{{- end -}}

{{/*
(path, value): a CEL expression which says that a part of a pod's spec is as the template has it.

A stored pod is never exactly what was sent. The API server leaves out most values that are false, 0 or empty, and adds
keys, which the policy must list in its variable `added`.
*/}}
{{- define "nvidia-gpu-exporter.sameAs" -}}
{{- $path := first . }}{{ $value := last . -}}
{{- $free := (include "nvidia-gpu-exporter.addedKeys" . | fromYaml).free -}}
{{- $trueIfAbsent := list "allowPrivilegeEscalation" "automountServiceAccountToken" "hostUsers" -}}
{{- $terms := list -}}
{{- if kindIs "map" $value -}}
  {{- $given := list -}}
  {{- range $key, $inner := $value -}}
    {{- if not (or (has $key $free) (kindIs "invalid" $inner)) -}}
      {{- $given = append $given $key -}}
      {{- $same := include "nvidia-gpu-exporter.sameAs" (list (printf "%s[%s]" $path (toJson $key)) $inner) -}}
      {{- if and (empty $inner) (not (has $key $trueIfAbsent)) -}}
        {{- $same = printf "(!(%s in %s) || %s)" (toJson $key) $path $same -}}
      {{- end -}}
      {{- $terms = append $terms $same -}}
    {{- end -}}
  {{- end -}}
  {{- $terms = append $terms (printf "%s.all(key, key in %s || key in variables.added)" $path (toJson $given)) -}}
{{- else if kindIs "slice" $value -}}
  {{- $terms = list (printf "size(%s) == %d" $path (len $value)) -}}
  {{- range $index, $inner := $value -}}
    {{- $terms = append $terms (include "nvidia-gpu-exporter.sameAs" (list (printf "%s[%d]" $path $index) $inner)) -}}
  {{- end -}}
{{- else -}}
  {{- $terms = list (printf "%s == %s" $path (toJson $value)) -}}
{{- end -}}
{{- join " && " $terms -}}
{{- end -}}
