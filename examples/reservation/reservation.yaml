# Holds six GPUs on one node, for an hour, for a pod that does not exist yet.
apiVersion: berth.dev/v1alpha1
kind: Reservation
metadata: {name: training}
spec:
  template:
    spec:
      containers:
        - name: main
          resources:
            limits: {nvidia.com/gpu: 6}
  owners:
    - labelSelector:
        matchLabels: {app: training}
  ttl: 1h
