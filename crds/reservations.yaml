# Generated from operator/berth/api by `make crds`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: reservations.berth.dev
spec:
  group: berth.dev
  scope: Namespaced
  names:
    kind: Reservation
    plural: reservations
    singular: reservation
    shortNames:
    - rsv
    categories:
    - berth
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Phase
      type: string
      jsonPath: .status.phase
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Node
      type: string
      jsonPath: .status.nodeName
    - name: Owners
      type: integer
      jsonPath: .status.ownerCount
    - name: TTL
      type: string
      jsonPath: .spec.ttl
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Message
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].message
      priority: 1
    schema:
      openAPIV3Schema:
        description: Holds room on a node for pods that do not exist yet.
        properties:
          spec:
            description: What to hold, for whom, and for how long.
            properties:
              template:
                description: 'A pod template: the size, host ports and placement rules
                  of the slot.'
                properties:
                  spec:
                    description: A pod spec.
                    properties:
                      containers:
                        description: Their requests and host ports are held.
                        items:
                          description: A container, as in a pod. It is never run.
                          properties:
                            resources:
                              description: The room that is needed.
                              properties:
                                requests:
                                  additionalProperties:
                                    maxLength: 64
                                    minimum: 0
                                    pattern: ^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?$
                                    x-kubernetes-preserve-unknown-fields: true
                                  description: 'Amounts to hold, as in cpu: 500m or
                                    memory: 4Gi.'
                                  maxProperties: 64
                                  type: object
                                limits:
                                  additionalProperties:
                                    maxLength: 64
                                    minimum: 0
                                    pattern: ^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?$
                                    x-kubernetes-preserve-unknown-fields: true
                                  description: A limit stands in for a request that
                                    is missing.
                                  maxProperties: 64
                                  type: object
                                claims:
                                  description: Device claims.
                                  items:
                                    type: object
                                    x-kubernetes-preserve-unknown-fields: true
                                  type: array
                              type: object
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        maxItems: 64
                        minItems: 1
                        type: array
                      initContainers:
                        description: Counted as in a pod.
                        items:
                          description: A container, as in a pod. It is never run.
                          properties:
                            resources:
                              description: The room that is needed.
                              properties:
                                requests:
                                  additionalProperties:
                                    maxLength: 64
                                    minimum: 0
                                    pattern: ^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?$
                                    x-kubernetes-preserve-unknown-fields: true
                                  description: 'Amounts to hold, as in cpu: 500m or
                                    memory: 4Gi.'
                                  maxProperties: 64
                                  type: object
                                limits:
                                  additionalProperties:
                                    maxLength: 64
                                    minimum: 0
                                    pattern: ^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?$
                                    x-kubernetes-preserve-unknown-fields: true
                                  description: A limit stands in for a request that
                                    is missing.
                                  maxProperties: 64
                                  type: object
                                claims:
                                  description: Device claims.
                                  items:
                                    type: object
                                    x-kubernetes-preserve-unknown-fields: true
                                  type: array
                              type: object
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        maxItems: 64
                        minItems: 0
                        type: array
                      resources:
                        description: The room that is needed.
                        properties:
                          requests:
                            additionalProperties:
                              maxLength: 64
                              minimum: 0
                              pattern: ^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?$
                              x-kubernetes-preserve-unknown-fields: true
                            description: 'Amounts to hold, as in cpu: 500m or memory:
                              4Gi.'
                            maxProperties: 64
                            type: object
                          limits:
                            additionalProperties:
                              maxLength: 64
                              minimum: 0
                              pattern: ^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?$
                              x-kubernetes-preserve-unknown-fields: true
                            description: A limit stands in for a request that is missing.
                            maxProperties: 64
                            type: object
                          claims:
                            description: Device claims.
                            items:
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            type: array
                        type: object
                      schedulerName:
                        description: The Berth that serves this object. The default
                          is berth.
                        maxLength: 253
                        type: string
                    required:
                    - containers
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                required:
                - spec
                type: object
                x-kubernetes-preserve-unknown-fields: true
              owners:
                description: Who may use the room. A pod is an owner if any entry
                  matches it.
                items:
                  description: Pods of the Reservation's namespace that may use it.
                  properties:
                    labelSelector:
                      description: The labels that such a pod has.
                      properties:
                        matchLabels:
                          additionalProperties:
                            maxLength: 63
                            pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                            type: string
                          maxProperties: 64
                          type: object
                          description: Labels that must have exactly these values.
                          x-kubernetes-validations:
                          - message: each key must be a label key, such as app or
                              example.com/tier
                            rule: self.all(key, !format.qualifiedName().validate(key).hasValue())
                        matchExpressions:
                          items:
                            description: A condition on one label.
                            properties:
                              key:
                                description: The label's key.
                                maxLength: 317
                                pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                                type: string
                              operator:
                                description: How the label is compared with the values.
                                enum:
                                - In
                                - NotIn
                                - Exists
                                - DoesNotExist
                                type: string
                              values:
                                items:
                                  maxLength: 63
                                  pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                                  type: string
                                maxItems: 256
                                type: array
                                description: The values, for In and NotIn.
                            required:
                            - key
                            - operator
                            type: object
                            x-kubernetes-validations:
                            - message: In and NotIn need values; Exists and DoesNotExist
                                take none
                              rule: (self.operator in ['In', 'NotIn']) == (has(self.values)
                                && size(self.values) > 0)
                          maxItems: 64
                          type: array
                          description: Conditions that must all hold.
                      type: object
                  required:
                  - labelSelector
                  type: object
                maxItems: 32
                minItems: 1
                type: array
              allocateOnce:
                default: true
                description: If true, the slot ends with its first consumer. If false,
                  as many owners as fit share it, and the room returns to the slot
                  when they end.
                type: boolean
              ttl:
                maxLength: 32
                type: string
                description: How long the room is held, counted from status.availableSince,
                  as in 90s or 1h30m. 0s is for ever. The default is 24h.
                x-kubernetes-validations:
                - message: write a duration as in 90s, 15m or 1h30m
                  rule: self.matches(r'^(0|(([0-9]+\.?[0-9]*|\.[0-9]+)(ns|us|µs|ms|s|m|h))+)$')
            required:
            - template
            - owners
            type: object
          status:
            description: What is held, and who uses it.
            properties:
              phase:
                enum:
                - Pending
                - Waiting
                - Available
                - Succeeded
                - Failed
                type: string
                default: Pending
                description: Pending until placed, then Available. Succeeded when
                  every slot is spent, and Failed when it has expired; those two are
                  final.
              nodeName:
                type: string
                description: The slot's node.
              slots:
                description: Where the room is. Berth reads this back after a restart.
                items:
                  description: Room on one node.
                  properties:
                    id:
                      description: The slot's number.
                      type: integer
                    nodeName:
                      type: string
                      description: The node that it is on.
                    state:
                      enum:
                      - Pending
                      - Held
                      - Spent
                      - Released
                      type: string
                      description: Pending while it has no node, then Held. Spent
                        once an allocateOnce slot has had its consumer; Released if
                        the Reservation ended first.
                  required:
                  - id
                  - state
                  type: object
                type: array
              availableSince:
                format: date-time
                type: string
                description: When the Reservation first became Available.
              allocatable:
                additionalProperties:
                  type: string
                description: The room that was reserved.
                type: object
              allocated:
                additionalProperties:
                  type: string
                description: What its consumers request of those resources. It can
                  exceed allocatable, because an owner may add the node's free room.
                type: object
              currentOwners:
                description: The first 100 consumers.
                items:
                  description: A pod that uses the Reservation.
                  properties:
                    namespace:
                      description: The pod's namespace.
                      type: string
                    name:
                      description: The pod's name.
                      type: string
                    uid:
                      description: The pod's UID.
                      type: string
                  required:
                  - namespace
                  - name
                  - uid
                  type: object
                type: array
              ownerCount:
                default: 0
                description: The number of consumers.
                type: integer
              conditions:
                description: Scheduled says whether the room was placed, and Ready
                  whether owners can use it now.
                items:
                  description: One aspect of an object's state.
                  properties:
                    type:
                      description: What the condition is about.
                      type: string
                    status:
                      description: Whether it holds.
                      enum:
                      - 'True'
                      - 'False'
                      - Unknown
                      type: string
                    reason:
                      description: Why, in one word.
                      type: string
                    message:
                      description: Why, for people.
                      type: string
                    observedGeneration:
                      default: 0
                      description: The generation of the spec that was judged.
                      type: integer
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                  required:
                  - type
                  - status
                  - reason
                  - lastTransitionTime
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
            type: object
        required:
        - spec
        type: object
        x-kubernetes-validations:
        - message: spec.template cannot change once the Reservation is placed; create
            a new one
          rule: '!has(oldSelf.status) || !has(oldSelf.status.availableSince) || self.spec.template
            == oldSelf.spec.template'
