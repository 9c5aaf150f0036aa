# For `berth run --config`. Pods that name `berth` are spread; those that name `berth-packing`
# fill one node before they start on the next.
profiles:
  - schedulerName: berth
  - schedulerName: berth-packing
    plugins:
      NodeResourcesFit:
        weight: 5
        args:
          scoringStrategy:
            type: MostAllocated
            resources:
              - {name: cpu}
              - {name: memory}
              - {name: nvidia.com/gpu, weight: 5}
      NodeResourcesBalancedAllocation: {enabled: false}
