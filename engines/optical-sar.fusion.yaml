version: 1
decay_unit: boxes
gate: 0.2
position_from: optical
agreement: 1.755
closeness: 1.179
sources:
  optical:
    calibration: [2.19, 0.179]
    reliability: 0.507
    silence: 1.611
  sar:
    calibration: [1.122, -0.089]
    reliability: 0.475
    silence: 1.69
