{{- include "nvidia-gpu-exporter.prepare" . -}}
{{- $host := .Values.host -}}
{{- if $host.enabled -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "nvidia-gpu-exporter.suffixed" (list . "host") | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "nvidia-gpu-exporter.partLabels" (list . "host") | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "nvidia-gpu-exporter.selector" (list . "host") | nindent 6 }}
  {{- include "nvidia-gpu-exporter.rollout" . | trim | nindent 2 }}
  template:
    metadata:
      labels:
        {{- include "nvidia-gpu-exporter.labelsWith" (list . "host" $host.podLabels) | nindent 8 }}
      {{- with $host.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- /* No RuntimeClass: this pod has to start when the NVIDIA runtime cannot. */}}
      {{- $pod := include "nvidia-gpu-exporter.pod" . | fromYaml }}
      {{- if .Values.remediator.enabled }}
      {{- $account := include "nvidia-gpu-exporter.suffixed" (list . "agent") }}
      {{- $pod = mustMergeOverwrite $pod (dict "serviceAccountName" $account "automountServiceAccountToken" false "hostPID" true) }}
      {{- end }}
      {{- toYaml $pod | nindent 6 }}
      {{- with include "nvidia-gpu-exporter.tolerations" (list . ($host.tolerations | default .Values.tolerations)) }}
      {{- nindent 6 . }}
      {{- end }}
      {{- with include "nvidia-gpu-exporter.hostPlacement" . }}
      {{- nindent 6 . }}
      {{- end }}
      {{- if $host.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      containers:
        - name: exporter
          {{- include "nvidia-gpu-exporter.image" . | nindent 10 }}
          args:
            {{- include "nvidia-gpu-exporter.flags" (list . $host.port) | nindent 12 }}
            - --collect.backend=none
            {{- include "nvidia-gpu-exporter.checkFlags" . | nindent 12 }}
            {{- range $host.extraArgs }}
            - {{ include "nvidia-gpu-exporter.text" . | quote }}
            {{- end }}
          env:
            {{- /* Where NVIDIA's is the default runtime, this makes it leave the container alone. */}}
            - name: NVIDIA_VISIBLE_DEVICES
              value: void
          ports:
            - name: http
              containerPort: {{ int $host.port }}
              protocol: TCP
          securityContext:
            {{- /*
            Root, because Kubernetes gives no other user a capability, and because root owns K3s's and containerd's
            private files, so that reading them takes no DAC capability.
            */}}
            runAsUser: 0
            runAsGroup: 0
            {{- if $host.bmc.enabled }}
            {{- /* No other container may open /dev/ipmi0. */}}
            privileged: true
            {{- else }}
            allowPrivilegeEscalation: false
            {{- end }}
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              add: [SYSLOG]
            seccompProfile:
              type: RuntimeDefault
            {{- /* Under SELinux, the usual container type may not read the node's files. */}}
            seLinuxOptions:
              type: spc_t
          {{- include "nvidia-gpu-exporter.startupProbe" . | nindent 10 }}
          {{- if include "nvidia-gpu-exporter.secured" $host.extraArgs }}
          {{- pick .Values "livenessProbe" "readinessProbe" | include "nvidia-gpu-exporter.given" | nindent 10 }}
          {{- else }}
          livenessProbe:
            httpGet:
              path: /-/healthy
              port: http
            timeoutSeconds: 5
          readinessProbe:
            httpGet:
              path: /-/ready
              port: http
            timeoutSeconds: 5
          {{- end }}
          {{- include "nvidia-gpu-exporter.resources" $host.resources | nindent 10 }}
          volumeMounts:
            - name: host-root
              mountPath: /host
              readOnly: true
              mountPropagation: HostToContainer
            {{- with $host.volumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
        {{- if .Values.remediator.enabled }}
        {{- include "nvidia-gpu-exporter.agent" . | nindent 8 }}
        {{- end }}
      volumes:
        - name: host-root
          hostPath:
            path: /
            type: Directory
        {{- if .Values.remediator.enabled }}
        {{- include "nvidia-gpu-exporter.agentToken" . | nindent 8 }}
        {{- end }}
        {{- with $host.volumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- end }}
