# Berth in the place of scheduler-plugins, for Kubeflow Trainer, KubeRay and the Spark operator.
# Apply this instead of manifests/. Where the community's CRD is installed already, drop crd.yaml.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../access
  - ../scheduler
  - crd.yaml
patches:
  - target: {kind: Deployment, name: berth}
    # KubeRay overwrites its pods' schedulerName with the second name.
    patch: |-
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --scheduler-name=berth}
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --scheduler-name=scheduler-plugins-scheduler}
