# Its boxes are about twice the hull.
path: ../../../shared/data/masati
train: images/train
val: images/val
names: [ship]
loose_boxes: true
weight: 22
