# Both papers' detectors: Pipeline.load("rgb-nir-sar"), or `edgefuse run rgb-nir-sar`.
sources:
  optical: {model: risnet-ship, inputs: [rgb, infrared]}
  sar: {model: ship-sar}
fusion: rgb-nir-sar.fusion.yaml
