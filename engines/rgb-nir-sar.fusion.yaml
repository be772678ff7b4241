version: 1
decay: 0.5
decay_unit: boxes
gate: 0.08
position_from: sar
agreement: 1.389
closeness: 0.492
sources:
  optical:
    calibration: [1.32, 3.004]
    reliability: 0.495
    silence: 1.054
  sar:
    calibration: [1.846, 0.794]
    reliability: 1.729
    silence: 2.154
simultaneous: false
