# A build recipe: edgefuse build engines/risnet-ship.yaml
model: risnet-ship.onnx
calib: ../calib/risnet-ship.json
precision: int8
