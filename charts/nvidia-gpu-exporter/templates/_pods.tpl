{{/* What the gpu and host DaemonSets have in common. */}}

{{- define "nvidia-gpu-exporter.rollout" -}}
{{- if not (has (toString .Values.revisionHistoryLimit) (list "" "<nil>")) }}
revisionHistoryLimit: {{ int .Values.revisionHistoryLimit }}
{{- end }}
{{- with .Values.updateStrategy }}
updateStrategy:
  {{- eq (toString .type) "OnDelete" | ternary (omit . "rollingUpdate") . | toYaml | nindent 2 }}
{{- end }}
{{- end -}}

{{- define "nvidia-gpu-exporter.pod" -}}
serviceAccountName: {{ include "nvidia-gpu-exporter.serviceAccountName" . | quote }}
automountServiceAccountToken: {{ .Values.automountServiceAccountToken | default false }}
enableServiceLinks: false
{{ include "nvidia-gpu-exporter.given" (pick .Values "imagePullSecrets" "priorityClassName") }}
{{- end -}}

{{- define "nvidia-gpu-exporter.image" -}}
image: {{ .Values.image.tag | default .Chart.AppVersion | include "nvidia-gpu-exporter.text" | print .Values.image.repository ":" | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end -}}

{{/* (root, port) */}}
{{- define "nvidia-gpu-exporter.flags" -}}
{{- $values := (index . 0).Values -}}
- --web.listen-address=:{{ int (index . 1) }}
- {{ print "--web.telemetry-path=" $values.telemetryPath | quote }}
- --log.level={{ $values.log.level }}
- --log.format={{ $values.log.format }}
{{- end -}}

{{/*
On a busy node Python can take longer to start than a liveness probe allows, which would restart it for ever. An open
port is all that this asks for, so it works with TLS and authentication too.
*/}}
{{- define "nvidia-gpu-exporter.startupProbe" -}}
startupProbe:
  tcpSocket:
    port: http
  periodSeconds: 2
  failureThreshold: 90
{{- end -}}

{{- define "nvidia-gpu-exporter.restricted" -}}
runAsNonRoot: true
allowPrivilegeEscalation: false
capabilities:
  drop: [ALL]
seccompProfile:
  type: RuntimeDefault
{{- end -}}

{{/*
The gpu container's security context. Its default is here and not in values.yaml, where Helm would merge it with the
user's, and Kubernetes refuses `privileged` beside `allowPrivilegeEscalation: false`.
*/}}
{{- define "nvidia-gpu-exporter.gpuSecurityContext" -}}
{{- $pod := .Values.podSecurityContext | default dict -}}
{{- $context := .Values.securityContext | default dict | deepCopy -}}
{{- $either := merge dict $context $pod -}}
{{- if not $context -}}
  {{- $context = include "nvidia-gpu-exporter.restricted" . | fromYaml -}}
  {{- range $key, $_ := $pod }}{{ $context = omit $context $key }}{{ end -}}
  {{- if eq (toString $pod.runAsUser) "0" }}{{ $context = omit $context "runAsNonRoot" }}{{ end -}}
{{- else if and $context.privileged (not $either.runAsNonRoot) (not (hasKey $context "runAsUser")) (not (hasKey $pod "runAsUser")) -}}
  {{- /* Only root gets the capabilities that reading MIG devices needs, and the image's user is not root. */ -}}
  {{- $_ := set $context "runAsUser" 0 -}}
{{- end -}}
{{- if and .Values.host.podResources.enabled (not (hasKey $either "runAsUser")) (not $either.runAsNonRoot) -}}
  {{- /* The kubelet's socket is root's alone. Its owner needs no capability to open it. */ -}}
  {{- $context = set (omit $context "runAsNonRoot") "runAsUser" 0 -}}
{{- end -}}
{{- toYaml $context -}}
{{- end -}}

{{/* The gpu pod's volumes and mounts: the user's, and what pod attribution reads. */}}
{{- define "nvidia-gpu-exporter.gpuVolumes" -}}
{{- $volumes := .Values.volumes | default list }}{{ $mounts := .Values.volumeMounts | default list -}}
{{- $paths := list -}}
{{- if .Values.host.podResources.enabled -}}
  {{- /* The directory, since a restarted kubelet makes a new socket. */ -}}
  {{- $paths = list (list "pod-resources" .Values.host.podResources.path "/var/lib/kubelet/pod-resources") -}}
  {{- if .Values.computeApps.enabled -}}
    {{- $paths = append $paths (list "container-logs" "/var/log/containers" "/var/log/containers") -}}
  {{- end -}}
{{- end -}}
{{- range $paths -}}
  {{- $volumes = append $volumes (dict "name" (first .) "hostPath" (dict "path" (index . 1))) -}}
  {{- $mounts = append $mounts (dict "name" (first .) "mountPath" (last .) "readOnly" true) -}}
{{- end -}}
{{- toYaml (dict "volumes" $volumes "volumeMounts" $mounts) -}}
{{- end -}}

{{/* A memory quantity in MiB, or nothing if it is in a rarer form. */}}
{{- define "nvidia-gpu-exporter.mebibytes" -}}
{{- $units := dict "" 1 "k" 1000 "M" 1000000 "G" 1000000000 "Ki" 1024 "Mi" 1048576 "Gi" 1073741824 -}}
{{- $text := include "nvidia-gpu-exporter.text" . -}}
{{- $number := regexFind `^[0-9.]+` $text -}}
{{- with get $units (trimPrefix $number $text) }}{{ divf (mulf $number .) 1048576 | int }}{{ end -}}
{{- end -}}

{{/* Helm merges our default request with a user's limit. Kubernetes refuses a request above the limit, so it yields. */}}
{{- define "nvidia-gpu-exporter.resources" -}}
{{- $resources := . | default dict | deepCopy -}}
{{- $limit := include "nvidia-gpu-exporter.mebibytes" (($resources.limits).memory) -}}
{{- $request := include "nvidia-gpu-exporter.mebibytes" (($resources.requests).memory) -}}
{{- if and $limit $request (gt (int $request) (int $limit)) -}}
  {{- $_ := set $resources.requests "memory" $resources.limits.memory -}}
{{- end -}}
resources:
  {{- toYaml $resources | nindent 2 }}
{{- end -}}

{{/* The flags by which the host pod's exporter and its agent both judge the node. */}}
{{- define "nvidia-gpu-exporter.checkFlags" -}}
- --host.root=/host
{{- /* NVIDIA's RuntimeClasses are named after their handlers. Any other name need not be a handler's. */}}
{{- with .Values.runtimeClassName | default "" | toString | regexFind `^nvidia(-(cdi|legacy|experimental|container-runtime))?$` }}
- --expect.runtime-class={{ . }}
{{- end }}
{{- $known := list }}
{{- range (.Files.Get "files/rules/checks.yaml" | fromYaml).rules }}{{ $known = append $known .labels.check }}{{ end }}
{{- range .Values.host.disabledChecks }}
  {{- if not (has . $known) }}
    {{- fail (printf "host.disabledChecks: there is no check named %q. Use a name from docs/runbook.md, such as cdi_stale" .) }}
  {{- end }}
- --host.disable-check={{ . }}
{{- end }}
{{- range .Values.host.ignoredDevices }}
- {{ print "--host.ignore-device=" . | quote }}
{{- end }}
{{- range $flag, $key := dict "rdma-ports" "rdmaPorts" "rdma-rate" "rdmaRate" "pcie-width" "pcieWidth" }}
{{- with index $.Values.host.expect $key }}
- --expect.{{ $flag }}={{ int . }}
{{- end }}
{{- end }}
{{- if .Values.host.expect.gpudirect }}
- --expect.gpudirect
{{- end }}
{{- if .Values.host.bmc.enabled }}
- --host.bmc
- {{ print "--host.ipmitool-command=" .Values.host.bmc.command | quote }}
{{- end }}
{{- end -}}
