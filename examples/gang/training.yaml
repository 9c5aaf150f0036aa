# Two workers of 8 GPUs each: both start, in one zone, or neither does.
apiVersion: berth.dev/v1alpha1
kind: PodGroup
metadata: {name: training}
spec:
  minMember: 2
  topology:
    required: [topology.kubernetes.io/zone]
---
apiVersion: batch/v1
kind: Job
metadata: {name: training}
spec:
  parallelism: 2
  completions: 2
  template:
    metadata:
      labels: {berth.dev/pod-group: training}
    spec:
      schedulerName: berth
      restartPolicy: Never
      containers:
        - name: worker
          image: registry.k8s.io/pause:3.10
          resources:
            limits: {nvidia.com/gpu: 8}
