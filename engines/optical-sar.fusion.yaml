version: 1
decay_unit: boxes
gate: 0.2
displaced: 0.8
position_from: optical
agreement: 1.91
closeness: 1.078
sources:
  optical:
    calibration: [2.082, 0.069]
    reliability: 0.277
    silence: 1.608
  sar:
    calibration: [1.123, -0.089]
    reliability: 0.656
    silence: 1.767
