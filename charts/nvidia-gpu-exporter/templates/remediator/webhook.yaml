{{- include "nvidia-gpu-exporter.prepare" . -}}
{{- $remediator := .Values.remediator -}}
{{- if $remediator.enabled -}}
{{- $name := include "nvidia-gpu-exporter.suffixed" (list . "remediator") -}}
{{- $labels := include "nvidia-gpu-exporter.partLabels" (list . "remediator") -}}
{{- $selector := include "nvidia-gpu-exporter.selector" (list . "remediator") -}}
{{- $webhook := $remediator.webhook -}}
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- $labels | nindent 4 }}
spec:
  selector:
    {{- $selector | nindent 4 }}
  ports:
    - {name: webhook, port: 9837, targetPort: webhook}
    - {name: http, port: 9838, targetPort: http}
{{- if not $webhook.existingSecret }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- $labels | nindent 4 }}
data:
  token: {{ ((lookup "v1" "Secret" .Release.Namespace $name).data).token | default (randAlphaNum 48 | b64enc) | quote }}
{{- end }}
{{- if $remediator.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- $labels | nindent 4 }}
spec:
  podSelector:
    matchLabels:
      {{- $selector | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 9838}]
    - ports: [{port: 9837}]
      from:
        {{- with $remediator.networkPolicy.from }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        - namespaceSelector: {}
          podSelector:
            matchLabels:
              app.kubernetes.io/name: alertmanager
        {{- end }}
{{- end }}
{{- if and $remediator.alertmanagerConfig.webhookRoute (include "nvidia-gpu-exporter.hasOperator" .) }}
---
{{- /*
An alert that matches this route no longer reaches the root's receiver, which is why it is off by default. The Operator
adds the matcher namespace=<this object's>. The chart's alerts have that label from their targets, so this object cannot
be put anywhere but beside them.
*/}}
apiVersion: monitoring.coreos.com/v1alpha1
kind: AlertmanagerConfig
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "nvidia-gpu-exporter.labelsWith" (list . "remediator" $remediator.alertmanagerConfig.additionalLabels) | nindent 4 }}
spec:
  route:
    receiver: remediator
    matchers:
      - {name: alertname, matchType: =~, value: Nvidia(Gpu|Host).+}
    groupBy: [node]
    groupWait: 10s
    groupInterval: 1m
    repeatInterval: 30m
  receivers:
    - name: remediator
      webhookConfigs:
        - url: {{ $webhook.tlsSecret | empty | ternary "http" "https" }}://{{ $name }}.{{ .Release.Namespace }}.svc:9837/alerts
          sendResolved: false
          httpConfig:
            authorization:
              type: Bearer
              credentials: {name: {{ include "nvidia-gpu-exporter.webhookSecret" . | quote }}, key: token}
            {{- with $webhook.tlsSecret }}
            tlsConfig:
              ca:
                secret: {name: {{ quote . }}, key: ca.crt}
            {{- end }}
{{- end }}
{{- end }}
