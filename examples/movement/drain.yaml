# Empties node-1. Each pod is evicted only once its room on another node is held.
apiVersion: berth.dev/v1alpha1
kind: Movement
metadata: {name: drain-node-1}
spec:
  drain: {nodes: [node-1]}
  maxParallel: 3 # Disruption budgets still apply.
