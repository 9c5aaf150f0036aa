# Its deadline and grace period end before the booking starts, so it may use the booked GPUs.
apiVersion: batch/v1
kind: Job
metadata: {name: short}
spec:
  activeDeadlineSeconds: 3600
  parallelism: 8
  template:
    spec:
      schedulerName: berth
      restartPolicy: Never
      terminationGracePeriodSeconds: 1
      containers:
        - name: main
          image: registry.k8s.io/pause:3.10
          resources:
            limits: {cpu: "1", nvidia.com/gpu: "4"}
