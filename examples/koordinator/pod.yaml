apiVersion: v1
kind: Pod
metadata:
  name: demo-0
  annotations:
    berth.dev/reservation-affinity: '{"reservationSelector": {"purpose": "demo"}}'
spec:
  schedulerName: berth
  containers:
    - name: main
      image: registry.k8s.io/pause:3.10
      resources:
        requests: {cpu: 200m, memory: 400Mi}
