version: 1
decay: 0.5
decay_unit: boxes
gate: 0.08
position_from: sar
agreement: 1.743
closeness: 0.396
sources:
  optical:
    calibration: [1.587, 1.346]
    reliability: 0.329
    silence: 1.372
  sar:
    calibration: [1.846, 0.794]
    reliability: 1.068
    silence: 2.08
simultaneous: false
