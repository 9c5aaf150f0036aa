# Room for two more pods is always warm. An autoscaler adds a node whenever a slot has none.
apiVersion: berth.dev/v1alpha1
kind: Reservation
metadata: {name: web-headroom}
spec:
  replicas: 2
  refill: true
  owners:
    - controller: {kind: Deployment, name: web}
  template:
    spec:
      containers:
        - name: main
          image: none
          resources:
            requests: {cpu: "4"}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 1
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      schedulerName: berth
      containers:
        - name: main
          image: registry.k8s.io/pause:3.10
          resources:
            requests: {cpu: "4"}
