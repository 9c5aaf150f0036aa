# It deletes a pod before it creates the next. Even on a full cluster, the new one has the old one's room.
apiVersion: apps/v1
kind: Deployment
metadata: {name: api}
spec:
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  selector:
    matchLabels: {app: api}
  template:
    metadata:
      labels: {app: api}
      annotations: {berth.dev/reserve-on-delete: 5m}
    spec:
      schedulerName: berth
      terminationGracePeriodSeconds: 1
      containers:
        - name: main
          image: registry.k8s.io/pause:3.10
          resources:
            requests: {cpu: "4"}
