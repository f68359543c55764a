# A pod under gpucap, for a cluster that has no MutatingAdmissionPolicy. Put in your two images and
# your quota. In a Deployment or a Job, this spec is the pod template's.
apiVersion: v1
kind: Pod
metadata:
  name: train
spec:
  restartPolicy: Never
  volumes:
    - {name: gpucap-lib, emptyDir: {}}
    - {name: gpucap-quota, emptyDir: {}}
  initContainers:
    # Keep this one first. It copies the library and the quota into the pod.
    - name: gpucap-install
      image: REGISTRY/gpucap:0.3.0
      env:
        - {name: QUOTAS, value: gpucap/limit=4Gi}
      terminationMessagePolicy: FallbackToLogsOnError
      volumeMounts:
        - {name: gpucap-lib, mountPath: /.gpucap/lib}
      resources:
        limits: {cpu: 100m, memory: 32Mi}
      securityContext:
        runAsUser: 65532
        runAsNonRoot: true
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
        seccompProfile: {type: RuntimeDefault}
  containers:
    - name: train
      image: IMAGE
      resources:
        limits: {nvidia.com/gpu: 1}
      # Every container with these mounts shares the one quota.
      volumeMounts:
        - {name: gpucap-quota, mountPath: /.gpucap/quota}
        - {name: gpucap-lib, mountPath: /.gpucap/lib, readOnly: true}
        # Under HAMi, use mountPath: /.gpucap/lib/etc/ld.so.preload and subPath: ld.so.preload-with-hami.
        - {name: gpucap-lib, mountPath: /etc/ld.so.preload, subPath: ld.so.preload, readOnly: true}
