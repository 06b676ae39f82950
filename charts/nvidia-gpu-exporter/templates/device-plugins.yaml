{{- include "nvidia-gpu-exporter.prepare" . -}}
{{- $host := .Values.host -}}
{{- $plugins := include "nvidia-gpu-exporter.vendors" (list . "devicePlugins") | fromYaml -}}
{{- $classes := include "nvidia-gpu-exporter.vendors" (list . "runtimeClasses") | fromYaml -}}
{{- range $name, $image := $host.devicePluginImages }}
  {{- if and $image (not (hasKey $plugins $name)) }}
    {{- fail (printf "host.devicePluginImages names %q, but host.devicePlugins does not. Supported in both: %s." $name ($.Files.Get "files/vendors.yaml" | fromYaml | keys | sortAlpha | join ", ")) }}
  {{- end }}
{{- end }}
{{- range $name, $vendor := $plugins }}
{{- $part := list $ (print $name "-plugin") }}
{{- $plugin := $vendor.plugin }}
{{- $mounts := prepend $plugin.mounts (dict "path" "/var/lib/kubelet/device-plugins") }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "nvidia-gpu-exporter.suffixed" $part }}
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "nvidia-gpu-exporter.partLabels" $part | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "nvidia-gpu-exporter.selector" $part | nindent 6 }}
  template:
    metadata:
      labels:
        {{- /* Without the chart's version, so that an upgrade of the chart does not restart the plugin. */}}
        {{- include "nvidia-gpu-exporter.selector" $part | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      priorityClassName: system-node-critical
      {{- with $.Values.imagePullSecrets }}
      imagePullSecrets:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- if $vendor.runtimeHook }}
      {{- with $.Values.runtimeClassName | default (hasKey $classes $name | ternary $vendor.runtimeClass "") }}
      runtimeClassName: {{ quote . }}
      {{- end }}
      {{- end }}
      nodeSelector:
        {{ $vendor.label }}: "true"
        {{- with $plugin.architecture }}
        kubernetes.io/arch: {{ . }}
        {{- end }}
      {{- /* A plugin holds the GPUs open, so it leaves a node whose repair needs them free. */}}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - {key: nvidia-gpu-exporter.io/pause-gpu-clients, operator: DoesNotExist}
      tolerations:
        {{- range $vendor.resources }}
        - {key: {{ . }}, operator: Exists, effect: NoSchedule}
        {{- end }}
        {{- if $.Values.remediator.enabled }}
        - {key: nvidia-gpu-exporter.io/unhealthy, operator: Exists, effect: NoSchedule}
        {{- end }}
        {{- with $host.tolerations | default $.Values.tolerations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      containers:
        - name: plugin
          image: {{ get $host.devicePluginImages $name | default $plugin.image | quote }}
          {{- with $plugin.args }}
          args:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
          securityContext:
            {{- if $plugin.privileged }}
            privileged: true
            {{- else }}
            allowPrivilegeEscalation: false
            seLinuxOptions:
              type: container_device_plugin_t
            {{- end }}
            capabilities:
              drop: [ALL]
          resources:
            requests:
              cpu: 10m
              memory: 48Mi
          volumeMounts:
            {{- range $mounts }}
            - name: {{ base .path }}
              mountPath: {{ .path }}
              readOnly: {{ .read_only | default false }}
            {{- end }}
      volumes:
        {{- range $mounts }}
        - name: {{ base .path }}
          hostPath:
            path: {{ .path }}
            type: {{ .create | default false | ternary "DirectoryOrCreate" "Directory" }}
        {{- end }}
{{- end }}
