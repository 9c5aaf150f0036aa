# The PodGroup API of kubernetes-sigs/scheduler-plugins.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: podgroups.scheduling.x-k8s.io
  annotations:
    api-approved.kubernetes.io: https://github.com/kubernetes-sigs/scheduler-plugins/pull/50
spec:
  group: scheduling.x-k8s.io
  scope: Namespaced
  names: {kind: PodGroup, plural: podgroups, singular: podgroup, shortNames: [pg, pgs]}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Phase, type: string, jsonPath: .status.phase}
        - {name: MinMember, type: integer, jsonPath: .spec.minMember}
        - {name: Running, type: integer, jsonPath: .status.running}
        - {name: Succeeded, type: integer, jsonPath: .status.succeeded}
        - {name: Failed, type: integer, jsonPath: .status.failed}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          type: object
          description: Pods that start together. Members have the label scheduling.x-k8s.io/pod-group.
          properties:
            spec:
              type: object
              description: What must be there before any member starts.
              properties:
                minMember:
                  type: integer
                  format: int32
                  minimum: 1
                  description: The fewest members that may start.
                minResources:
                  type: object
                  description: Room that the whole group needs, members yet to come included.
                  additionalProperties:
                    x-kubernetes-int-or-string: true
                    pattern: '^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?$'
                scheduleTimeoutSeconds:
                  type: integer
                  format: int32
                  description: How long a part of the group may keep its nodes while the rest has none.
            status:
              type: object
              description: How the group stands.
              properties:
                phase: {type: string, description: "Pending, Scheduling, Running, Finished or Failed."}
                occupiedBy: {type: string, description: The owners of its members.}
                running: {type: integer, format: int32, description: Members that are running.}
                succeeded: {type: integer, format: int32, description: Members that have succeeded.}
                failed: {type: integer, format: int32, description: Members that have failed.}
                scheduleStartTime: {type: string, format: date-time, description: Berth does not set it.}
