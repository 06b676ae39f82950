{{- include "nvidia-gpu-exporter.prepare" . -}}
{{- $mounted := include "nvidia-gpu-exporter.gpuVolumes" . | fromYaml -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "nvidia-gpu-exporter.fullname" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "nvidia-gpu-exporter.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "nvidia-gpu-exporter.selector" (list . "") | nindent 6 }}
  {{- include "nvidia-gpu-exporter.rollout" . | trim | nindent 2 }}
  template:
    metadata:
      labels:
        {{- include "nvidia-gpu-exporter.labelsWith" (list . "" .Values.podLabels) | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- include "nvidia-gpu-exporter.pod" . | trim | nindent 6 }}
      {{- with pick .Values "runtimeClassName" "hostPID" "hostNetwork" "nodeSelector" | merge (pick $mounted "volumes") | include "nvidia-gpu-exporter.given" }}
      {{- nindent 6 . }}
      {{- end }}
      {{- with include "nvidia-gpu-exporter.tolerations" (list . .Values.tolerations) }}
      {{- nindent 6 . }}
      {{- end }}
      {{- include "nvidia-gpu-exporter.gpuAffinity" . | nindent 6 }}
      {{- if .Values.hostNetwork }}
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      {{- with .Values.podSecurityContext }}
      securityContext:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
        - name: exporter
          {{- include "nvidia-gpu-exporter.image" . | nindent 10 }}
          args:
            {{- include "nvidia-gpu-exporter.flags" (list . .Values.port) | nindent 12 }}
            - --no-collect.host
            {{- with .Values.nvidiaSmiCommand }}
            - {{ print "--nvidia-smi-command=" . | quote }}
            {{- end }}
            {{- with .Values.queryFieldNames }}
            - {{ join "," . | print "--query-field-names=" | quote }}
            {{- end }}
            {{- with .Values.queryFieldNamesExclude }}
            - {{ join "," . | print "--query-field-names-exclude=" | quote }}
            {{- end }}
            {{- if .Values.computeApps.enabled }}
            - --collect.compute-apps
            {{- end }}
            {{- if not .Values.nvlink.perLink }}
            - --no-collect.nvlink-per-link
            {{- end }}
            {{- if .Values.host.podResources.enabled }}
            - --collect.pods
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ include "nvidia-gpu-exporter.text" . | quote }}
            {{- end }}
          env:
            {{- $own := dict "NVIDIA_VISIBLE_DEVICES" .Values.nvidiaVisibleDevices "NVIDIA_DRIVER_CAPABILITIES" .Values.nvidiaDriverCapabilities }}
            {{- range .Values.extraEnv }}{{ $own = omit $own .name }}{{ end }}
            {{- range $name, $value := $own }}
            - name: {{ $name }}
              value: {{ quote $value }}
            {{- end }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - name: http
              containerPort: {{ int .Values.port }}
              protocol: TCP
              {{- if .Values.hostPort.enabled }}
              hostPort: {{ int .Values.hostPort.port }}
              {{- end }}
          securityContext:
            {{- include "nvidia-gpu-exporter.gpuSecurityContext" . | nindent 12 }}
          {{- if .Values.waitForGpu.enabled }}
          {{- /* A container gets its devices only when it is created. If this hook fails, the kubelet creates it again. */}}
          lifecycle:
            postStart:
              exec:
                command:
                  - sh
                  - -c
                  - test -e /dev/nvidiactl || { echo "This container was given no GPU, so it will start again."; exit 1; }
          {{- end }}
          {{- if .Values.livenessProbe }}
          {{- include "nvidia-gpu-exporter.startupProbe" . | nindent 10 }}
          {{- end }}
          {{- include "nvidia-gpu-exporter.resources" .Values.resources | nindent 10 }}
          {{- with pick .Values "livenessProbe" "readinessProbe" | merge (pick $mounted "volumeMounts") | include "nvidia-gpu-exporter.given" }}
          {{- nindent 10 . }}
          {{- end }}
