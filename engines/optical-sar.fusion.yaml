version: 1
decay: 0.5
decay_unit: boxes
gate: 0.08
max_shift: 0.0
position_from: sar
agreement: 1.789
closeness: 0.404
sources:
  optical:
    calibration: [2.216, 2.173]
    reliability: 0.341
    silence: 1.844
  sar:
    calibration: [1.846, 0.794]
    reliability: 1.045
    silence: 1.773
simultaneous: false
