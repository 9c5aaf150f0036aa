# Asks for more GPUs than the sandbox has. It gets all but the reserved ones.
apiVersion: apps/v1
kind: Deployment
metadata: {name: batch}
spec:
  replicas: 40
  selector:
    matchLabels: {app: batch}
  template:
    metadata:
      labels: {app: batch}
    spec:
      schedulerName: berth
      containers:
        - name: main
          image: registry.k8s.io/pause:3.10
          resources:
            limits: {nvidia.com/gpu: 1}
