# Warns of a name in gpucap's lists that no container has. It is no error, since a webhook may add a
# sidecar of that name to a workload's pods.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ printf "%s-warn" .Release.Name | quote }}
spec:
  failurePolicy: Ignore
  matchConstraints:
    {{- include "gpucap.podsAndWorkloads" . | nindent 4 }}
  variables:
    - name: pod
      expression: >-
        {{- include "gpucap.pod" "object" | nindent 8 }}
    - name: podMetadata
      expression: variables.pod.?metadata.orValue({})
    {{- include "gpucap.settings" . | nindent 4 }}
    - name: containers
      expression: (variables.pod.spec.?initContainers.orValue([]) + variables.pod.spec.containers).map(c, c.name)
  validations:
    {{- range $key := list "'gpucap/skip-containers'" "'gpucap/ld-preload-containers'" }}
    - expression: >-
        {{- include "gpucap.namesIn" $key | nindent 8 }}.all(name, name in variables.containers)
      messageExpression: >-
        {{ $key }} + ': the pod has no container named ' +
        {{- include "gpucap.namesIn" $key | nindent 8 }}.filter(name, !(name in variables.containers)).join(' or ')
    {{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ printf "%s-warn" .Release.Name | quote }}
spec:
  policyName: {{ printf "%s-warn" .Release.Name | quote }}
  validationActions: [Warn]
