version: 1
decay: 0.5
decay_unit: boxes
gate: 0.08
position_from: sar
agreement: 1.653
closeness: 0.477
sources:
  optical:
    calibration: [1.466, 2.284]
    reliability: 0.318
    silence: 1.242
  sar:
    calibration: [1.056, 0.633]
    reliability: 1.633
    silence: 2.38
simultaneous: false
