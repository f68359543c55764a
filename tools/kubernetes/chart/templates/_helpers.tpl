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
  "--api-versions admissionregistration.k8s.io/v1/MutatingAdmissionPolicy, with v1beta1 for v1 before 1.36") -}}
{{- end -}}
{{- end -}}

{{/* The keys that set a pod's quota, as a CEL list. All that a pod has hold. */}}
{{- define "gpucap.quotaKeys" -}}
['gpucap/limit', 'gpucap/fraction'{{ if .Values.kai }}, 'gpu-memory', 'gpu-fraction'{{ end }}]
{{- end -}}

{{/* The keys that name containers, as a CEL list. */}}
{{- define "gpucap.listKeys" -}}
['gpucap/skip-containers', 'gpucap/ld-preload-containers']
{{- end -}}

{{/*
CEL for whether `key` and `value` are meant as a setting of gpucap, right or wrong. That is any key under
gpucap/, and these near misses: a list such as gpucap.io/skip-containers, a quota such as gpucap-memory
if it is a number, any other such as gpucap.io/vram if it is a size, and a bare gpucap if it can only be a
size or a share. Others, such as gpucap: enabled, gpucap-quota: team-a or gpucapacity, are somebody's own.
*/}}
{{- define "gpucap.isSetting" -}}
{{- $prefix := "(?i)^(gpu-?caps?([.][a-z0-9.-]+)?/|gpucap[._-])" -}}
key.lowerAscii().startsWith('gpu') && (
  key.lowerAscii().startsWith('gpucap/') ||
  key.matches('{{ $prefix }}(skip|ld.?preload).?containers?$') ||
  key.matches('{{ $prefix }}(gpu.?)?(mem(ory)?.?)?(mem(ory)?|limit|fraction|quota)s?$') &&
    value.matches(r'^\W*[0-9]') ||
  key.matches('{{ $prefix }}') && value.matches('(?i)^[0-9.]+ ?[MGT]i?B?$') ||
  key.lowerAscii() == 'gpucap' && value.matches('(?i)^([0-9.]+ ?([MGT]i?B?|%)|0?[.][0-9]+|[0-9]+/[0-9]+)$'))
{{- end -}}

{{/* CEL for whether a pod runs on Windows. Takes its spec. */}}
{{- define "gpucap.isWindows" -}}
{{ . }}.?os.?name.orValue('') == 'windows' || {{ . }}.?nodeSelector[?'kubernetes.io/os'].orValue('') == 'windows'
{{- end -}}

{{/* The pod, or the template of the pods that the object will make. Takes "object" or "oldObject". */}}
{{- define "gpucap.pod" -}}
(request.kind.kind == 'Pod' ? dyn({{ . }}) :
 request.kind.kind == 'CronJob' ? {{ . }}.spec.jobTemplate.spec.template :
 {{ . }}.spec.template)
{{- end -}}

{{/* The matchConstraints of a policy that checks pods and workloads. */}}
{{- define "gpucap.podsAndWorkloads" -}}
namespaceSelector: {{ toJson .Values.namespaceSelector }}
resourceRules:
  - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
  - apiGroups: ["", apps, batch]
    apiVersions: [v1]
    resources: [replicationcontrollers, deployments, replicasets, statefulsets, daemonsets, jobs, cronjobs]
    operations: [CREATE, UPDATE]
{{- end -}}

{{/* A match condition. A mirror pod only shows what a kubelet already runs from a file. */}}
{{- define "gpucap.notMirrorPod" -}}
- name: not-a-mirror-pod
  expression: "!object.metadata.?annotations[?'kubernetes.io/config.mirror'].hasValue()"
{{- end -}}

{{/* The variables that the policies derive from `variables.podMetadata`. */}}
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

{{/* CEL for the container names that an annotation or a label lists. Takes CEL for the key. */}}
{{- define "gpucap.namesIn" -}}
string(variables.annotations[?{{ . }}].or(variables.labels[?{{ . }}]).orValue(''))
  .lowerAscii().findAll('[a-z0-9*][a-z0-9*_.-]*')
{{- end -}}

{{/* CEL for the env entry `e` under another name. Takes the name. */}}
{{- define "gpucap.renamed" -}}
dyn(e.transformMap(field, value, field == 'name' ? '{{ . }}' : value))
{{- end -}}
