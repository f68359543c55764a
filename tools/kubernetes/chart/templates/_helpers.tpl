{{/* The newest version of MutatingAdmissionPolicy that the cluster serves. */}}
{{- define "gpucap.mutatingApiVersion" -}}
{{- if .Capabilities.APIVersions.Has "admissionregistration.k8s.io/v1/MutatingAdmissionPolicy" -}}
admissionregistration.k8s.io/v1
{{- else if .Capabilities.APIVersions.Has "admissionregistration.k8s.io/v1beta1/MutatingAdmissionPolicy" -}}
admissionregistration.k8s.io/v1beta1
{{- else -}}
{{- fail (print
  "This cluster serves no MutatingAdmissionPolicy. It needs Kubernetes 1.36, or 1.34 with the feature gate "
  "MutatingAdmissionPolicy and the API admissionregistration.k8s.io/v1beta1 turned on. Without those, use the "
  "plain manifest, pod.yaml, which lies beside this chart. To render the chart with no cluster, add "
  "--api-versions admissionregistration.k8s.io/v1/MutatingAdmissionPolicy") -}}
{{- end -}}
{{- end -}}

{{/* The keys that set a pod's quota, as a CEL list. All that a pod has hold. */}}
{{- define "gpucap.quotaKeys" -}}
['gpucap/limit', 'gpucap/fraction'{{ if .Values.kai }}, 'gpu-memory', 'gpu-fraction'{{ end }}]
{{- end -}}

{{/* A pattern for the keys that are meant for gpucap, such as gpucap.io/limit, right or wrong. */}}
{{- define "gpucap.keyPattern" -}}
'(?i)^gpucap(/|([.][a-z.]+/|[._-])(limit|fraction)$)'
{{- end -}}

{{/* A match condition. A mirror pod only shows what a kubelet already runs from a file. */}}
{{- define "gpucap.notMirrorPod" -}}
- name: not-a-mirror-pod
  expression: "!object.metadata.?annotations[?'kubernetes.io/config.mirror'].hasValue()"
{{- end -}}

{{/* The variables that both policies derive from `variables.podMetadata`. */}}
{{- define "gpucap.settings" -}}
- name: annotations
  expression: variables.podMetadata.?annotations.orValue({})
- name: labels
  expression: variables.podMetadata.?labels.orValue({})
# The pod's quotas, by their keys. KAI reads its own keys from annotations only.
- name: quotaKeys
  expression: >-
    {{ include "gpucap.quotaKeys" . }}.filter(key,
      key in variables.annotations || key.startsWith('gpucap/') && key in variables.labels)
- name: quotas
  expression: >-
    variables.quotaKeys.transformMapEntry(i, key,
      {key: string(variables.annotations[?key].or(variables.labels[?key]).orValue(''))})
{{- end -}}

{{/* CEL for the container names that an annotation or a label lists. Takes the key. */}}
{{- define "gpucap.namesIn" -}}
string(variables.annotations[?'{{ . }}'].or(variables.labels[?'{{ . }}']).orValue(''))
  .lowerAscii().findAll('[a-z0-9_.-]+')
{{- end -}}

{{/* CEL for the env entry `e` under another name. Takes the name. */}}
{{- define "gpucap.renamed" -}}
dyn(e.transformMap(field, value, field == 'name' ? '{{ . }}' : value))
{{- end -}}
