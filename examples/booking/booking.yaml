# 64 GPUs in one piece, for a training run that starts later.
apiVersion: berth.dev/v1alpha1
kind: Reservation
metadata: {name: training}
spec:
  startsAt: "2030-01-01T09:00:00Z"
  ttl: 12h # From the start.
  replicas: 8
  allocateOnce: false # The run keeps its room if its pods restart.
  owners:
    - labelSelector:
        matchLabels: {berth.dev/pod-group: training}
  template:
    spec:
      containers:
        - name: main
          image: none
          resources:
            limits: {cpu: "8", nvidia.com/gpu: "8"}
