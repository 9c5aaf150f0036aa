# pip install ./examples/plugin, then berth run --config examples/plugin/config.yaml
profiles:
  - schedulerName: berth
    plugins:
      NodePrices:
        weight: 10
        args: {file: /etc/berth/prices.json} # {"small": 0.1, "large": 0.8}
