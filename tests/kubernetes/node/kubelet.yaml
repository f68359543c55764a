apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
address: 127.0.0.1
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock

# These keep it from changing the machine.
featureGates: {KubeletInUserNamespace: true}
cgroupsPerQOS: false
enforceNodeAllocatable: []
oomScoreAdj: 0
makeIPTablesUtilChains: false
volumePluginDir: /run/volume-plugins

# These keep the machine's state from stopping it.
failSwapOn: false
localStorageCapacityIsolation: false
evictionHard: {memory.available: 1Mi}
resolvConf: ""
