{{- include "nvidia-gpu-exporter.prepare" . -}}
{{- $pod := .Values.remediator.policy.validation.pod -}}
{{- if and .Values.remediator.enabled $pod.spec -}}
{{- $name := include "nvidia-gpu-exporter.suffixed" (list . "validation") -}}
{{- $controller := include "nvidia-gpu-exporter.suffixed" (list . "remediator") -}}
{{- $policyName := printf "%s-%s" .Release.Namespace $name -}}
{{- $labels := include "nvidia-gpu-exporter.partLabels" (list . "remediator") | nindent 4 -}}
{{- $namespace := .Release.Namespace | quote -}}
{{- $spec := deepCopy $pod.spec -}}
{{- range $key := list "nodeName" "activeDeadlineSeconds" "resourceClaims" -}}
  {{- if index $spec $key -}}
    {{- fail (printf "remediator.policy.validation.pod.spec may not set %s. The controller places the pod, gives it the node's GPUs, and ends it after remediator.policy.validation.pod.timeout." $key) -}}
  {{- end -}}
{{- end -}}
{{- if or $spec.automountServiceAccountToken (has ($spec.serviceAccountName | default $spec.serviceAccount) (list $controller (include "nvidia-gpu-exporter.suffixed" (list . "agent")))) -}}
  {{- fail "remediator.policy.validation.pod.spec may neither use the remediator's service accounts nor set automountServiceAccountToken. If the pod needs a token, give it an account of its own and a projected volume." -}}
{{- end -}}
{{- $_ := set $spec "automountServiceAccountToken" false -}}
{{- $_ := set $spec "restartPolicy" "Never" -}}
{{- $_ := set $spec "serviceAccountName" ($spec.serviceAccountName | default $spec.serviceAccount | default "default") -}}
{{- $_ := set $spec "securityContext" ($spec.securityContext | default dict) -}}
{{- /* The end of a failed container's log then stands in the pod's status, so the controller needs no right to read logs. */ -}}
{{- range concat (required "remediator.policy.validation.pod.spec needs containers" $spec.containers) ($spec.initContainers | default list) -}}
  {{- $_ := set . "terminationMessagePolicy" "FallbackToLogsOnError" -}}
{{- end -}}
apiVersion: v1
kind: PodTemplate
metadata:
  name: {{ $name }}
  namespace: {{ $namespace }}
  labels: {{- $labels }}
template:
  metadata:
    labels: {{ toJson ($pod.labels | default dict) }}
    annotations: {{ toJson ($pod.annotations | default dict) }}
  spec:
    {{- toYaml $spec | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ $namespace }}
  labels: {{- $labels }}
rules:
  - apiGroups: [""]
    resources: [podtemplates]
    resourceNames: [{{ $name }}]
    verbs: [get]
  - apiGroups: [""]
    resources: [pods]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  namespace: {{ $namespace }}
  labels: {{- $labels }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $controller }}, namespace: {{ $namespace }}}
---
{{- /* The right to create any pod here would be root on every node. RBAC cannot say "only this pod". */}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $policyName }}
  labels: {{- $labels }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE]
        resources: [pods]
  matchConditions:
    - name: by-the-controller
      expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:{{ $controller }}"
  variables:
    - {name: pod, expression: dyn(object).spec}
    {{- $added := include "nvidia-gpu-exporter.addedKeys" . | fromYaml }}
    - {name: added, expression: {{ concat $added.free $added.defaulted | toJson | quote }}}
  validations:
    - expression: {{ include "nvidia-gpu-exporter.sameAs" (list "variables.pod" $spec) | quote }}
      message: the controller may create only a copy of the validation pod's template
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $policyName }}
  labels: {{- $labels }}
spec:
  policyName: {{ $policyName }}
  validationActions: [Deny]
{{- end }}
