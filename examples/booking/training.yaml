apiVersion: berth.dev/v1alpha1
kind: PodGroup
metadata: {name: training}
spec: {minMember: 8}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: training}
spec:
  replicas: 8
  podManagementPolicy: Parallel
  selector:
    matchLabels: {berth.dev/pod-group: training}
  template:
    metadata:
      labels: {berth.dev/pod-group: training}
      annotations: {berth.dev/reservation: training} # It waits for its booking.
    spec:
      schedulerName: berth
      terminationGracePeriodSeconds: 1
      containers:
        - name: main
          image: registry.k8s.io/pause:3.10
          resources:
            limits: {cpu: "8", nvidia.com/gpu: "8"}
