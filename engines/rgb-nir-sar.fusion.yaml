version: 1
decay: 0.5
decay_unit: boxes
gate: 0.08
position_from: sar
agreement: 1.783
closeness: 0.518
sources:
  optical:
    calibration: [1.586, 1.332]
    reliability: 0.676
    silence: 0.893
  sar:
    calibration: [2.271, 1.41]
    reliability: 1.175
    silence: 2.379
simultaneous: false
