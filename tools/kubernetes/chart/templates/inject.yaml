{{- $image := required "Name gpucap's image, built from its Containerfile: --set image=REGISTRY/gpucap:TAG" .Values.image -}}
# Brings gpucap into each new pod that asks for a quota.
#
# A pod may have been through this policy already: it runs again after a webhook's changes, and a pod
# can be made from a copy of another. So each step replaces what an earlier run added.
# CEL wants the values of one map or list to have one type, hence the many calls of dyn().
apiVersion: {{ include "gpucap.mutatingApiVersion" . }}
kind: MutatingAdmissionPolicy
metadata:
  name: {{ printf "%s-inject" .Release.Name | quote }}
spec:
  # A fault here must not stop other pods. The validating policy rejects a pod that was missed.
  failurePolicy: Ignore
  # Sidecars from webhooks come under the quota too.
  reinvocationPolicy: IfNeeded
  matchConstraints:
    namespaceSelector: {{ toJson .Values.namespaceSelector }}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
  # Pods with no quota match too. A webhook may give them one, and only a policy that matched runs again.
  matchConditions:
    {{- include "gpucap.notMirrorPod" . | nindent 4 }}
    - name: not-windows
      expression: >-
        !({{ include "gpucap.isWindows" "object.spec" }})

  variables:
    - name: podMetadata
      expression: dyn(object.metadata)
    {{- include "gpucap.settings" . | nindent 4 }}
    - name: skipped
      expression: >-
        {{- include "gpucap.namesIn" "'gpucap/skip-containers'" | nindent 8 }}
    - name: askForVariable
      expression: >-
        {{- include "gpucap.namesIn" "'gpucap/ld-preload-containers'" | nindent 8 }}
    - name: volumeNames
      expression: "['gpucap-lib', 'gpucap-quota']"

    # The installer writes these lines to a file, which the library reads.
    - name: quotaLines
      expression: >-
        variables.quotaKeys.map(key,
          key + '=' + variables.quotas[key].replace('\n', ' ').trim() + (key == 'gpu-memory' ? 'Mi' : '')
        ).join('\n')
    - name: mounts
      expression: >-
        [{'name': dyn('gpucap-quota'), 'mountPath': dyn('/.gpucap/quota')},
         {'name': dyn('gpucap-lib'), 'mountPath': dyn('/.gpucap/lib'), 'readOnly': dyn(true)}]

    # The usual way to preload. It leaves LD_PRELOAD alone, most of whose sources a policy cannot see,
    # and musl does not read this file.
    - name: preloadMount
      expression: >-
        {'name': dyn('gpucap-lib'), 'mountPath': dyn('/etc/ld.so.preload'),
         'subPath': dyn('ld.so.preload'), 'readOnly': dyn(true)}
    # This hides HAMi's mount of that file, so it lists HAMi's library too. Runtimes mount deeper paths later,
    # but some mount equal ones in any order. So it goes through the installer's link to /etc.
    - name: preloadMountWithHami
      expression: >-
        {'name': dyn('gpucap-lib'), 'mountPath': dyn('/.gpucap/lib/etc/ld.so.preload'),
         'subPath': dyn('ld.so.preload-with-hami'), 'readOnly': dyn(true)}
    # The entry of LD_PRELOAD for a container that needs its own /etc/ld.so.preload. Loading the library
    # would end a musl program. Only glibc expands $PLATFORM, so musl finds no such file and goes on.
    - name: preloadPath
      expression: "'/.gpucap/lib/$PLATFORM/libgpucap.so'"

    - name: image
      expression: {{ toJson $image | quote }}
    # The installer that the pod came with, from an earlier run or from the plain manifest, or {}.
    - name: oldInstaller
      expression: >-
        object.spec.?initContainers.orValue([]).filter(c, c.name == 'gpucap-install')[?0].orValue(dyn({}))
    - name: oldEnv
      expression: variables.oldInstaller.?env.orValue([])
    # Its variables, without the chart's. The plain manifest's QUOTAS, be it in env or in envFrom, lives on
    # as MANIFEST_QUOTAS.
    - name: keptEnv
      expression: >-
        variables.oldEnv.exists(e, e.name == 'CHART_IMAGE') ?
          variables.oldEnv.filter(e, !(e.name in ['CHART_IMAGE', 'QUOTAS'])) :
        has(variables.oldInstaller.envFrom) && !variables.oldEnv.exists(e, e.name == 'QUOTAS') ?
          variables.oldEnv + [dyn({'name': 'MANIFEST_QUOTAS', 'value': '$(QUOTAS)'})] :
        variables.oldEnv.map(e, e.name == 'QUOTAS' ? {{ include "gpucap.renamed" "MANIFEST_QUOTAS" }} : e)

    # One from this same chart is kept, with whatever a webhook has done to it, such as pinning its image.
    - name: installer
      expression: >-
        has(variables.oldInstaller.securityContext) &&
        variables.oldEnv.exists(e, e.name == 'CHART_IMAGE' && e.?value.orValue('') == variables.image) ?
        variables.oldInstaller :
        {'name': dyn('gpucap-install'),
         'image': dyn(variables.image),
         'imagePullPolicy': dyn('{{ .Values.imagePullPolicy }}'),
         'envFrom': dyn(variables.oldInstaller.?envFrom.orValue([])),
         'volumeMounts': dyn([{'name': 'gpucap-lib', 'mountPath': '/.gpucap/lib'}]),
         'securityContext': dyn({
           'allowPrivilegeEscalation': dyn(false),
           'readOnlyRootFilesystem': dyn(true),
           'capabilities': dyn({'drop': ['ALL']}),
           'seccompProfile': dyn({'type': 'RuntimeDefault'})})}
    # The next three fields follow from the rest of the pod, so every run sets them anew.
    # CHART_IMAGE tells a later run which chart added the installer. The kubelet expands $(NAME).
    - name: installerEnv
      expression: >-
        variables.keptEnv + [
          dyn({'name': 'CHART_IMAGE', 'value': variables.image}),
          dyn({'name': 'QUOTAS', 'value': variables.quotaLines +
            (variables.keptEnv.exists(e, e.name == 'MANIFEST_QUOTAS') ? '\n$(MANIFEST_QUOTAS)' : '')})]
    # With the first container's resources, it passes the same LimitRange and ResourceQuota, and changes
    # neither the pod's QoS class nor its total. Where a LimitRange has given it a device, it asks for 0.
    - name: copiedResources
      expression: "['cpu', 'memory', 'ephemeral-storage']"
    - name: installerResources
      expression: >-
        dyn(object.spec.containers[0]).?resources.orValue({}).transformMap(
          kind, amounts, kind in ['requests', 'limits'],
          amounts.transformMap(name, amount,
            name in variables.copiedResources || variables.oldInstaller.?resources[?kind][?name].hasValue(),
            name in variables.copiedResources ? amount : dyn('0')))
    - name: installerIsNonRoot
      expression: object.spec.?securityContext.?runAsUser.orValue(1) != 0

    - name: ownInitContainers
      expression: object.spec.?initContainers.orValue([]).filter(c, c.name != 'gpucap-install')

    # The pod's own containers, without what an earlier run gave them, and where each ends up in the pod.
    - name: containers
      expression: >-
        (variables.ownInitContainers.transformList(i, c,
           {'path': dyn('/spec/initContainers/' + string(i + 1)), 'spec': dyn(c)}) +
         object.spec.containers.transformList(i, c,
           {'path': dyn('/spec/containers/' + string(i)), 'spec': dyn(c)})
        ).filter(c,
          !(c.spec.name in variables.skipped) ||
          c.spec.?volumeMounts.orValue([]).exists(m, m.name in variables.volumeNames)
        ).map(c, {
          'path': c.path,
          'name': c.spec.name,
          'resources': dyn(c.spec.?resources.?limits.orValue({}).map(resource, resource)),
          'env': dyn(c.spec.?env.orValue([])
            .filter(e, !(e.name == 'LD_PRELOAD' && e.?value.orValue('') == variables.preloadPath))
            .map(e, e.name == 'LD_PRELOAD' && has(e.value) ?
              dyn({'name': 'LD_PRELOAD', 'value': e.value.replace(':' + variables.preloadPath, '')}) : e)),
          'mounts': dyn(c.spec.?volumeMounts.orValue([]).filter(m, !(m.name in variables.volumeNames)))})
    - name: preloadFileOrEtc
      expression: "'^/*etc(/+ld[.]so[.]preload)?/*$'"
    # The containers that get HAMi's library. Its device plugin adds that where no policy can see it, so
    # they are known by what they ask for. KAI's isolator mounts the library's folder.
    - name: underHami
      expression: >-
        variables.containers.filter(c,
          !(c.name in variables.askForVariable) && (
            c.mounts.exists(m, m.mountPath == '/usr/local/vgpu') ||
            !c.env.exists(e,
              e.name == 'CUDA_DISABLE_CONTROL' && e.?value.orValue('').lowerAscii() in ['1', 't', 'true']) &&
            !c.mounts.exists(m, m.mountPath.matches(variables.preloadFileOrEtc)) &&
            c.resources.exists(resource,
              resource.matches('^(nvidia[.]com/gpu(mem|cores)|volcano[.]sh/vgpu-)') ||
              resource == 'nvidia.com/gpu' && object.spec.?schedulerName.orValue('') == 'hami-scheduler'))
        ).map(c, c.name)
    - name: needVariable
      expression: >-
        variables.containers.filter(c,
          c.name in variables.askForVariable ||
          !(c.name in variables.underHami) && c.mounts.exists(m, m.mountPath.matches(variables.preloadFileOrEtc))
        ).map(c, c.name)
    # The env of each of those, by its name. A container's own LD_PRELOAD is edited in place, since a second
    # entry of that name makes other policies reject the pod. One with valueFrom is read into OWN_LD_PRELOAD.
    - name: envWithVariable
      expression: >-
        variables.containers.transformMapEntry(i, c, c.name in variables.needVariable, {c.name:
          !c.env.exists(e, e.name == 'LD_PRELOAD') ?
            c.env + [{'name': 'LD_PRELOAD', 'value': variables.preloadPath}] :
          c.env.filter(e, e.name == 'LD_PRELOAD' && has(e.valueFrom))
               .map(e, {{ include "gpucap.renamed" "OWN_LD_PRELOAD" }}) +
          c.env.map(e, e.name != 'LD_PRELOAD' ? e : dyn({'name': 'LD_PRELOAD', 'value':
            (has(e.valueFrom) ? '$(OWN_LD_PRELOAD)' : e.?value.orValue('')) + ':' + variables.preloadPath}))})

  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          size(variables.quotaKeys) == 0 ? [] :
          [JSONPatch{op: 'add', path: '/spec/volumes',
                     value: dyn(object.spec.?volumes.orValue([]).filter(v, !(v.name in variables.volumeNames))) +
                            variables.volumeNames.map(name, {'name': dyn(name), 'emptyDir': dyn({})})},
           JSONPatch{op: 'add', path: '/spec/initContainers',
                     value: [dyn(variables.installer)] + variables.ownInitContainers},
           JSONPatch{op: 'add', path: '/spec/initContainers/0/env', value: variables.installerEnv},
           JSONPatch{op: 'add', path: '/spec/initContainers/0/resources', value: variables.installerResources},
           JSONPatch{op: 'add', path: '/spec/initContainers/0/securityContext/runAsNonRoot',
                     value: variables.installerIsNonRoot}] +

          variables.containers.map(c, JSONPatch{op: 'add', path: c.path + '/volumeMounts',
            value: c.name in variables.skipped ? c.mounts :
                   c.name in variables.needVariable ? c.mounts + variables.mounts :
                   c.name in variables.underHami ?
                     c.mounts + variables.mounts + [variables.preloadMountWithHami] :
                   c.mounts + variables.mounts + [variables.preloadMount]}) +

          variables.containers.map(c, JSONPatch{op: 'add', path: c.path + '/env',
            value: c.name in variables.skipped ? c.env : variables.envWithVariable[?c.name].orValue(c.env)})
---
apiVersion: {{ include "gpucap.mutatingApiVersion" . }}
kind: MutatingAdmissionPolicyBinding
metadata:
  name: {{ printf "%s-inject" .Release.Name | quote }}
spec:
  policyName: {{ printf "%s-inject" .Release.Name | quote }}
