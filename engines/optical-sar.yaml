# The built-in pipeline: what Pipeline.load() and `edgefuse run` use when given no other.
sources:
  optical: {model: ship-optical}
  sar: {model: ship-sar}
fusion: optical-sar.fusion.yaml
