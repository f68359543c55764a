{{- /* The metadata of the object itself, and of a CronJob's jobs. Takes "object" or "oldObject". */}}
{{- define "gpucap.ownMetadata" -}}
[dyn({{ . }}.metadata), dyn({{ . }}).spec.?jobTemplate.?metadata.orValue({})]
{{- end -}}

{{- /* gpucap's and KAI's annotations and labels on an object and on its pods. Takes the same. */}}
{{- define "gpucap.ourEntries" -}}
({{ include "gpucap.ownMetadata" . }} + [{{ include "gpucap.pod" . }}.?metadata.orValue({})]).map(metadata,
  [metadata.?annotations.orValue({}), metadata.?labels.orValue({})].map(entries,
    entries.transformMap(key, value,
      key in ['gpu-memory', 'gpu-fraction'] || {{ include "gpucap.isSetting" . }}, value)))
{{- end -}}

{{- $number := "([0-9]+[.,]?[0-9]*|[.,][0-9]+)" -}}
# Rejects a pod whose quota would not hold. Workloads are checked too, since their users never see the
# errors of a controller that cannot make its pods.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ printf "%s-validate" .Release.Name | quote }}
spec:
  # A fault here must not stop other pods. The library itself allows nothing under a malformed quota.
  failurePolicy: Ignore
  matchConstraints:
    {{- include "gpucap.podsAndWorkloads" . | nindent 4 }}
  matchConditions:
    {{- include "gpucap.notMirrorPod" . | nindent 4 }}
    - name: has-settings
      expression: >-
        {{- include "gpucap.ourEntries" "object" | nindent 8 }}
        .exists(maps, maps.exists(entries, size(entries) > 0))
    # A workload from before the policy can still be scaled and deleted.
    - name: settings-are-new
      expression: >-
        oldObject == null ||
        {{- include "gpucap.ourEntries" "object" | nindent 8 }} !=
        {{- include "gpucap.ourEntries" "oldObject" | nindent 8 }}

  variables:
    - name: pod
      expression: >-
        {{- include "gpucap.pod" "object" | nindent 8 }}
    - name: podMetadata
      expression: variables.pod.?metadata.orValue({})
    {{- include "gpucap.settings" . | nindent 4 }}
    - name: keys
      expression: variables.annotations.map(key, key) + variables.labels.map(key, key)
    # A controller copies annotations from an object's owner, which is the one to check.
    - name: ownMetadata
      expression: >-
        has(object.metadata.ownerReferences) ? [] : {{ include "gpucap.ownMetadata" "object" }}
    - name: knownKeys
      expression: >-
        ['gpucap/limit', 'gpucap/fraction'] + {{ include "gpucap.listKeys" . }}
    - name: unknownKeys
      expression: >-
        ([variables.annotations, variables.labels] +
         variables.ownMetadata.map(metadata, metadata.?annotations.orValue({})) +
         variables.ownMetadata.map(metadata, metadata.?labels.orValue({}))
        ).map(entries, entries.transformList(key, value,
          !(key in variables.knownKeys) &&
          {{- include "gpucap.isSetting" . | nindent 10 }}, key)
        ).filter(keys, size(keys) > 0)[?0].orValue([])
    # Those on a workload that its pods lack. A pod's gpucap/limit stands for gpucap/fraction, and the reverse.
    - name: misplacedKeys
      expression: >-
        variables.knownKeys.filter(key,
          variables.ownMetadata.exists(metadata,
            metadata.?annotations[?key].hasValue() || metadata.?labels[?key].hasValue()) &&
          (key in {{ include "gpucap.listKeys" . }} ? !(key in variables.keys) :
           !variables.quotaKeys.exists(own, own.startsWith('gpucap/'))))

    # KAI's values are plain numbers.
    - name: kaisProblems
      expression: >-
        variables.quotaKeys.filter(key,
          key == 'gpu-memory' && !variables.quotas[key].trim().matches('^[+]?0*[1-9][0-9]{0,18}$') ||
          key == 'gpu-fraction' &&
            !variables.quotas[key].trim().matches('^[+]?(0*[.]0{0,30}[1-9][0-9]{0,30}|0*1([.]0*)?)$')
        ).map(key, key + '="' + variables.quotas[key].find(r'^[^\pC]{0,64}') + '": ' + (key == 'gpu-memory' ?
          'write a whole number of MiB above 0, like 4096' : 'write a share above 0 and up to 1, like 0.5'))

    # gpucap's own key, or ''.
    - name: key
      expression: variables.quotaKeys.filter(key, key.startsWith('gpucap/'))[?0].orValue('')
    - name: value
      expression: string(variables.quotas[?variables.key].orValue(''))
    # From here on, the value is read as shim/base/quantity.cpp reads it.
    - name: unquoted
      expression: >-
        variables.value.trim().matches('(?s)^(".*"|\'.*\')$')
          ? variables.value.trim().substring(1, size(variables.value.trim()) - 1) : variables.value
    # In upper case, with no spaces. It is '' if the value has a character that the library does not know, a
    # number of over 60 digits, or a space between digits that does not group thousands.
    - name: text
      expression: >-
        variables.value.matches(r'[^ -~\t\r\n]|([0-9][ \t.,]*){61}') ||
        variables.value.matches(r'[0-9][ \t]+([0-9]{1,2}|[0-9]{4,})([^0-9]|$)') ? '' :
        variables.unquoted.trim().replace(' ', '').replace('\t', '').upperAscii()
    - name: numbers
      expression: variables.text.findAll('{{ $number }}').map(digits, double(digits.replace(',', '.')))
    - name: isSize
      expression: >-
        variables.text.matches('^[+]?{{ $number }}([KMGT]I?)?(B|BYTES)?$') &&
        variables.numbers[0] * {'': 1.0, 'K': 1024.0, 'M': 1048576.0, 'G': 1073741824.0,
          'T': 1099511627776.0}[variables.text.replace('BYTES', '').find('[KMGT]')] >= 1.0
    - name: isShare
      expression: >-
        variables.text.matches('^[+]?{{ $number }}(%|/[+]?{{ $number }})?$') &&
        variables.numbers[0] > 0.0 &&
        variables.numbers[0] <= (variables.text.endsWith('%') ? 100.0 : variables.numbers[?1].orValue(1.0))
    - name: problem
      expression: >-
        variables.key == '' ? '' :
        variables.key == 'gpucap/limit' ? (
          variables.isSize && (variables.text.matches('[A-Z]') || variables.numbers[0] >= 1048576.0) ? (
            variables.text.matches('[1-9][0-9]*,[0-9]{3}([^0-9]|$)') ?
            'the comma is ambiguous; leave it out, or write a decimal point' : '') :
          variables.isShare && variables.text != '1' ?
            'that is a share; write a size like 4Gi, or use gpucap/fraction' :
          variables.isSize ? 'it has no unit; write a size like 4Gi or 512Mi' :
          'write a size above 0, like 4Gi or 512Mi') :
        variables.isShare ? '' :
        variables.isSize && variables.text.matches('[A-Z]') ?
          'that is a size; write a share like 0.5, or use gpucap/limit' :
        'write a share above 0 and up to 1, like 0.5, 50% or 1/3'

  validations:
    - expression: size(variables.unknownKeys) == 0
      messageExpression: >-
        string(variables.unknownKeys[0]) + ': no such setting; there are gpucap/limit, gpucap/fraction, ' +
        'gpucap/skip-containers and gpucap/ld-preload-containers'
    - expression: "!('gpucap/limit' in variables.keys && 'gpucap/fraction' in variables.keys)"
      message: a pod has one quota; set gpucap/limit or gpucap/fraction, not both
    # A message must be one short line, so the value is cut at its first odd character.
    - expression: variables.problem == ''
      messageExpression: >-
        variables.key + '="' + variables.value.find(r'^[^\pC]{0,64}') + '": ' + variables.problem
    - expression: size(variables.kaisProblems) == 0
      messageExpression: string(variables.kaisProblems[0])
    - expression: size(variables.misplacedKeys) == 0
      messageExpression: >-
        variables.misplacedKeys[0] + " does nothing in a workload's own metadata; put it in the " +
        'metadata of its pod template'
    - expression: >-
        size(variables.quotaKeys) == 0 || !({{ include "gpucap.isWindows" "variables.pod.spec" }})
      messageExpression: >-
        variables.quotaKeys[0] + ': gpucap runs only on Linux, so it cannot hold a Windows pod to a quota'
    - expression: >-
        request.kind.kind != 'Pod' || size(variables.quotaKeys) == 0 ||
        dyn(object).spec.?initContainers.orValue([]).exists(c, c.name == 'gpucap-install')
      message: >-
        this pod asks for a GPU memory quota, but gpucap was not added to it; try again, or have the
        MutatingAdmissionPolicy {{ .Release.Name }}-inject and its binding checked
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ printf "%s-validate" .Release.Name | quote }}
spec:
  policyName: {{ printf "%s-validate" .Release.Name | quote }}
  validationActions: [Deny]
