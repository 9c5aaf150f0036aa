# Written as for Koordinator. Only the apiVersion, the scheduler name and the prefix differ.
apiVersion: berth.dev/v1alpha1
kind: Reservation
metadata:
  name: demo
  labels: {berth.dev/reservation-order: "10", purpose: demo}
spec:
  allocateOnce: false
  allocatePolicy: Restricted
  template:
    metadata: {}
    spec:
      schedulerName: berth
      containers:
        - name: main
          image: registry.k8s.io/pause:3.10
          resources:
            requests: {cpu: 500m, memory: 800Mi}
  owners:
    - object: {name: demo-0}
    - controller: {apiVersion: apps/v1, kind: StatefulSet, name: demo, uid: "", controller: true}
  ttl: 1h
