# Its label makes it an owner, so it starts at once, however full the cluster is.
apiVersion: v1
kind: Pod
metadata:
  name: training
  labels: {app: training}
spec:
  schedulerName: berth
  containers:
    - name: main
      image: registry.k8s.io/pause:3.10
      resources:
        limits: {nvidia.com/gpu: 6}
