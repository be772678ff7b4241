#!/bin/sh
# Remake the reference models, their tables and the built-in pipelines' fusion settings, after `make setup`.
#
#     tools/remake_models.sh [MODEL...] [hull] [fusion]
#
# Training goes to runs/NAME, and carries on from there if it was stopped. engines/data describes the sets of ships.
set -eu
cd "$(dirname "$0")/.."
PATH="$PWD/.venv/bin:$PATH"
DATA=../shared/data
[ $# -gt 0 ] || set -- lean-optical lean-sar ship-optical ship-sar risnet-ship risnet-street hull fusion

OPTICAL_SETS="sentinel2-ports planet airbus vhrships masati nwpu"
SAR_SETS="hrsid ssdd s1-land"
YOLO_CROPS="--max-zoom 1 --crop 128 --mosaic 0.15" # the lean network's
FIRST_RELEASE=3bd328c # whose YOLOv5s models, trained on MASATI, NWPU and SSDD, are the starting points of today's

# train_ships RUN ARCHITECTURE TRAIN-OPTIONS..., on the sets of the sensor that RUN's name holds
train_ships() {
    run=$1
    shift
    case "$run" in
    *-optical* | risnet-ship) sets=$OPTICAL_SETS sensor="--sensor optical --pixel-m 2,5" ;;
    *-sar*) sets=$SAR_SETS sensor="--sensor sar --pixel-m 3,10" ;;
    esac
    edgefuse train "$@" $sensor $(printf -- '--data engines/data/%s.yaml ' $sets) --out "runs/$run"
}

# ship EXPORT-OPTIONS...: the model and table of the run just trained. Each threshold is near the best for F1.
ship() {
    edgefuse export "runs/$run/last.safetensors" --half "$@" --out "engines/$run.onnx"
    edgefuse calibrate "engines/$run.onnx" $(printf 'engines/data/%s.yaml ' $sets) --count 100 \
        --out "calib/$run.json"
}

# next_stage EARLIER-RUN SEED RUN ARCHITECTURE TRAIN-OPTIONS...: carries on with a fresh optimiser and other crops
next_stage() {
    earlier=$1 seed=$2
    shift 2
    train_ships "$@" --weights "runs/$earlier/last.safetensors" --seed "$seed" --holdout 0.001 --checks 2
}

# first_yolo_stage NAME TRAIN-OPTIONS...
first_yolo_stage() {
    tuned=$1
    shift
    mkdir -p runs
    git show "$FIRST_RELEASE:engines/$tuned.onnx" > "runs/$tuned-start.onnx"
    train_ships "$tuned-first" yolov5s --weights "runs/$tuned-start.onnx" $YOLO_CROPS "$@"
}

for name in "$@"; do
    weights="runs/$name/best.safetensors" model="engines/$name.onnx" table="calib/$name.json"
    case "$name" in
    lean-optical)
        train_ships "$name-first" lean --steps 10000 --holdout 0.01 --checks 5
        next_stage "$name-first" 2 "$name" lean --steps 7000 --rate 0.004
        ship --threshold 0.3
        ;;
    lean-sar)
        train_ships "$name-first" lean --steps 10000 --holdout 0.005 --checks 2
        next_stage "$name-first" 2 "$name" lean --steps 8500 --rate 0.004
        ship
        ;;
    ship-optical)
        first_yolo_stage "$name" --steps 4200 --rate 0.002 --holdout 0.002 --checks 4
        next_stage "$name-first" 2 "$name-second" yolov5s $YOLO_CROPS --batch 32 --steps 2700 --rate 0.002
        next_stage "$name-second" 3 "$name" yolov5s $YOLO_CROPS --batch 32 --steps 3600 --rate 0.002
        ship --screen --threshold 0.5
        ;;
    ship-sar)
        first_yolo_stage "$name" --steps 2000 --rate 0.0015 --holdout 0.005 --checks 2
        next_stage "$name-first" 2 "$name-second" yolov5s $YOLO_CROPS --batch 32 --steps 4200 --rate 0.0025
        next_stage "$name-second" 3 "$name" yolov5s $YOLO_CROPS --batch 32 --steps 3800 --rate 0.002
        ship --screen --threshold 0.5
        ;;
    risnet-ship)
        train_ships "$name" risnet-lean --weights lean-optical --steps 10000 --rate 0.005 --holdout 0.002 --checks 2
        sets=sentinel2-ports # to calibrate on: no other has infrared
        ship --threshold 0.2
        ;;
    hull) python -m edgefuse.training.hulls "$DATA" --out engines/hull/hull.weights ;;
    risnet-street)
        edgefuse train risnet-small --data "$DATA/msrs-det/data.yaml" --out "runs/$name-first" --steps 4000
        edgefuse train risnet-small --data "$DATA/msrs-det/data.yaml" --out "runs/$name-second" \
            --steps 3400 --crop 256 --batch 6 --mosaic 0.25 --box-gain 0.5 --rate 0.002 --checks 1 \
            --weights "$PWD/runs/$name-first/best.safetensors"
        edgefuse train risnet-small --data "$DATA/msrs-det/data.yaml" --out "runs/$name" \
            --steps 4500 --crop 256 --batch 6 --mosaic 0.25 --box-gain 0.5 --rate 0.002 --checks 1 --holdout 0.01 --seed 1 \
            --weights "$PWD/runs/$name-second/best.safetensors"
        edgefuse export "$weights" --half --size 480x640 --out "$model"
        edgefuse calibrate "$model" "$DATA/msrs-det/data.yaml" --out "$table" --count 100 \
            --float-layer streams.rgb.stem. --float-layer streams.infrared.stem. --float-layer levels.
        ;;
    fusion)
        pairs="$DATA/composite-pairs/fit"
        for pipeline in optical-sar lean rgb-nir-sar; do
            seen="runs/fusion-$pipeline" fitted="engines/$pipeline.fusion.yaml"
            case "$pipeline" in
            rgb-nir-sar) cameras="rgb=$pairs/optical infrared=$pairs/optical" ;; # their grey stands in for infrared
            *) cameras="optical=$pairs/optical" ;;
            esac
            edgefuse run "$pipeline" --input $cameras "sar=$pairs/sar" --no-overlay --out "$seen" ||
                [ $? -eq 3 ] # some frames are all cloud
            edgefuse fit --truth "$pairs/truth.json" --by-centres --out "$fitted" \
                --input "optical=$seen/sources/optical.json" "sar=$seen/sources/sar.json"
            echo "simultaneous: false" >> "$fitted" # unless a frame's times or its user say so
        done
        ;;
    *)
        echo "$0: unknown name '$name'" >&2
        exit 2
        ;;
    esac
done
