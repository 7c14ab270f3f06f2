# What the component copies into each pod. It is not part of the output.
apiVersion: shmspill.local/v1
kind: Parts
metadata:
  name: shmspill
  annotations:
    config.kubernetes.io/local-config: "true"
library: /shmspill/libshmspill.so
ownName: LD_PRELOAD_OF_POD
nothing: ""
underOneProcessor: 999m
underTwoProcessors: 1999m
onlyPreload:
  name: LD_PRELOAD
  value: /shmspill/libshmspill.so
joinedPreload:
  name: LD_PRELOAD
  value: /shmspill/libshmspill.so:$(LD_PRELOAD_OF_POD)
# In memory, since a volume on disk keeps the cluster autoscaler from removing the node, and may be mounted noexec.
volume:
  name: shmspill
  emptyDir: {medium: Memory, sizeLimit: 4Mi}
mount:
  name: shmspill
  mountPath: /shmspill
  readOnly: true
initContainer:
  name: shmspill
  image: shmspill
  volumeMounts:
    - name: shmspill
      mountPath: /shmspill
  # As the restricted Pod Security Standard asks. Without a user of its own, the container would
  # inherit a pod's `runAsUser: 0`, and runAsNonRoot would keep it from starting.
  securityContext:
    runAsNonRoot: true
    runAsUser: 65534
    allowPrivilegeEscalation: false
    readOnlyRootFilesystem: true
    capabilities: {drop: [ALL]}
    seccompProfile: {type: RuntimeDefault}
