{{- include "nvidia-gpu-exporter.prepare" . -}}
{{- if .Values.remediator.enabled -}}
{{- $controller := include "nvidia-gpu-exporter.suffixed" (list . "remediator") -}}
{{- $agent := include "nvidia-gpu-exporter.suffixed" (list . "agent") -}}
{{- $clusterName := include "nvidia-gpu-exporter.remediatorClusterName" . -}}
{{- $labels := include "nvidia-gpu-exporter.partLabels" (list . "remediator") | nindent 4 -}}
{{- $namespace := .Release.Namespace | quote -}}
{{- range list $controller $agent }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ . }}
  namespace: {{ $namespace }}
  labels: {{- $labels }}
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ . }}
  namespace: {{ $namespace }}
  labels: {{- $labels }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ . }}}
subjects:
  - {kind: ServiceAccount, name: {{ . }}, namespace: {{ $namespace }}}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $agent }}
  namespace: {{ $namespace }}
  labels: {{- $labels }}
rules:
  - apiGroups: [nvidia-gpu-exporter.io]
    resources: [gpurepairs]
    verbs: [list, watch]
  - apiGroups: [nvidia-gpu-exporter.io]
    resources: [gpurepairs/status]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $controller }}
  namespace: {{ $namespace }}
  labels: {{- $labels }}
rules:
  - apiGroups: [nvidia-gpu-exporter.io]
    resources: [gpurepairs]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [nvidia-gpu-exporter.io]
    resources: [gpurepairs/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [gpu-repair-fleet]
    verbs: [get, list, watch, patch]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $clusterName }}
  labels: {{- $labels }}
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, patch]
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  - apiGroups: [""]
    resources: [pods/eviction, events]
    verbs: [create]
  {{- with .Values.remediator.policy.kuredDaemonSet }}
  - apiGroups: [apps]
    resources: [daemonsets]
    resourceNames: [{{ quote . }}]
    verbs: [list, watch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $clusterName }}
  labels: {{- $labels }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $clusterName }}}
subjects:
  - {kind: ServiceAccount, name: {{ $controller }}, namespace: {{ $namespace }}}
---
{{- /* RBAC cannot say "only its own node's", nor "only this field". */}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $clusterName }}
  labels: {{- $labels }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [nvidia-gpu-exporter.io]
        apiVersions: ["*"]
        operations: [UPDATE]
        resources: [gpurepairs/status]
  matchConditions:
    - name: by-an-agent
      expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:{{ $agent }}"
  variables:
    - {name: before, expression: dyn(oldObject).status}
    - {name: after, expression: dyn(object).status}
  validations:
    - expression: >-
        has(request.userInfo.extra) && "authentication.kubernetes.io/node-name" in request.userInfo.extra
        && request.userInfo.extra["authentication.kubernetes.io/node-name"] == [oldObject.spec.node]
      message: an agent may write only its own node's GpuRepair, with a token that is bound to its pod
      reason: Forbidden
    - expression: >-
        variables.before.all(key, key == "agent" || key in variables.after)
        && variables.after.all(key, key == "agent" || key in variables.before && variables.before[key] == variables.after[key])
      message: an agent may write only status.agent
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $clusterName }}
  labels: {{- $labels }}
spec:
  policyName: {{ $clusterName }}
  validationActions: [Deny]
{{- end }}
