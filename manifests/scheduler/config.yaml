# Berth reads it at start, so restart the Deployment after a change.
apiVersion: v1
kind: ConfigMap
metadata: {name: berth, namespace: berth-system}
data:
  config.yaml: |
    # Every setting is optional. See docs/configuration.md.
