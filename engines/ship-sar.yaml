# A build recipe: edgefuse build engines/ship-sar.yaml
model: ship-sar.onnx
calib: ../calib/ship-sar.json
precision: int8
