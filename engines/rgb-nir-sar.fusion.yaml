version: 1
decay: 0.5
decay_unit: boxes
gate: 0.08
position_from: sar
agreement: 1.572
closeness: 0.406
sources:
  optical:
    calibration: [1.587, 1.346]
    reliability: 0.218
    silence: 1.514
  sar:
    calibration: [1.581, 1.592]
    reliability: 1.287
    silence: 2.064
simultaneous: false
