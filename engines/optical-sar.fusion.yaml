version: 1
decay: 0.5
decay_unit: boxes
gate: 0.08
displaced: 0.8
position_from: optical
agreement: 1.952
closeness: 1.018
sources:
  optical:
    calibration: [2.103, 0.18]
    reliability: 0.315
    silence: 1.948
  sar:
    calibration: [1.122, -0.089]
    reliability: 0.604
    silence: 1.516
