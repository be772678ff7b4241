version: 1
decay: 0.5
decay_unit: boxes
gate: 0.08
max_shift: 0.0
position_from: sar
agreement: 1.562
closeness: 0.724
sources:
  optical:
    calibration: [2.216, 2.624]
    reliability: 0.0
    silence: 1.472
  sar:
    calibration: [1.581, 1.592]
    reliability: 1.095
    silence: 1.843
simultaneous: false
