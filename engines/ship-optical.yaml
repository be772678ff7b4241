# A build recipe: edgefuse build engines/ship-optical.yaml
model: ship-optical.onnx
calib: ../calib/ship-optical.json
precision: int8
