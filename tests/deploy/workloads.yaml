apiVersion: batch/v1
kind: Job
metadata: {name: bare}
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - {name: train, image: trainer}
---
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata: {name: furnished}
spec:
  pytorchReplicaSpecs:
    Master:
      template:
        spec:
          initContainers:
            - {name: download, image: trainer}
            - {name: sidecar, image: trainer, restartPolicy: Always, env: [{name: LD_PRELOAD, value: libz.so.1}]}
          containers:
            - name: pytorch
              image: trainer
              env:
                - {name: NCCL_DEBUG, value: INFO}
                - {name: LD_PRELOAD, value: libm.so.6}
                - {name: FOR_RANKS, value: "-x LD_PRELOAD=$(LD_PRELOAD)"}
              resources:
                limits: {cpu: "8", memory: 64Gi, nvidia.com/gpu: 8}
              volumeMounts:
                - {name: data, mountPath: /data}
          volumes:
            - {name: data, emptyDir: {}}
    Worker:
      replicas: 3
      template:
        spec:
          containers:
            - {name: pytorch, image: trainer, resources: {requests: {cpu: "4"}}}
---
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata: {name: elastic, annotations: {shmspill-skip: Master}}
spec:
  pytorchReplicaSpecs:
    Worker:
      template:
        spec:
          containers:
            - {name: pytorch, image: trainer}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: server}
spec:
  template:
    spec:
      containers:
        - {name: engine, image: server}
        - {name: worker, image: server, env: [{name: LD_PRELOAD, value: ""}]}
---
# Guaranteed and restricted, with an LD_PRELOAD from a ConfigMap, and names that resemble the component's.
apiVersion: v1
kind: Pod
metadata: {name: strict}
spec:
  containers:
    - name: train
      image: trainer
      env:
        - name: LD_PRELOAD
          valueFrom: {configMapKeyRef: {name: settings, key: preload}}
        - {name: OLD_LD_PRELOAD_PATH, value: /old}
      resources:
        limits: {cpu: "2", memory: 1Gi}
      securityContext:
        runAsNonRoot: true
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
        seccompProfile: {type: RuntimeDefault}
      volumeMounts:
        - {name: shmspill-folder, mountPath: /spill}
  volumes:
    - {name: shmspill-folder, emptyDir: {medium: Memory}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: settings}
data: {preload: libz.so.1}
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: nightly}
spec:
  schedule: 0 3 * * *
  jobTemplate:
    spec:
      template:
        spec:
          restartPolicy: Never
          securityContext: {runAsUser: 0}
          containers:
            - {name: train, image: trainer}
---
apiVersion: ray.io/v1
kind: RayCluster
metadata: {name: other}
spec:
  headGroupSpec:
    template:
      spec:
        containers:
          - {name: head, image: trainer}
---
# Another group's kind of the same name.
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata: {name: other}
spec:
  tasks: []
