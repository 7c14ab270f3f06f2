# Preloads the library in every container of the kinds that take.yaml selects. Other kinds are left alone.
#
# Each kind keeps its pods at another path. So the first step moves them to one list, the next two change whatever
# is in that list, and the last moves them back.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [parts.yaml]
transformers:
  - steps/take.yaml
  - steps/preload.yaml
  - steps/deliver.yaml
  - steps/give-back.yaml
