# A build recipe: edgefuse build engines/risnet-street.yaml
model: risnet-street.onnx
calib: ../calib/risnet-street.json
precision: int8
