# Generated from operator/berth/api by `make crds`. Do not edit.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- movements.yaml
- podgroups.yaml
- reservations.yaml
