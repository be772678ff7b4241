#!/bin/sh
# Remake the reference models, their tables and the built-in pipeline's fusion settings, after `make setup`.
#
#     tools/remake_models.sh [ship-sar] [ship-optical] [risnet-street] [fusion] [ablation]
#
# Training goes to runs/NAME, and carries on from there if it was stopped. DATA is the folder of the data sets.
set -eu
cd "$(dirname "$0")/.."
PATH="$PWD/.venv/bin:$PATH"
DATA="${DATA:-../shared/data}"
[ $# -gt 0 ] || set -- ship-sar ship-optical risnet-street fusion

for name in "$@"; do
    weights="runs/$name/best.safetensors" model="engines/$name.onnx" table="calib/$name.json"
    case "$name" in
    ship-sar) # small crops learn quickly; larger ones then add long ships and tight boxes
        edgefuse train yolov5s --data "$DATA/ssdd/data.yaml" --out "runs/$name-first" \
            --sensor sar --steps 8000 --crop 192 --batch 12
        edgefuse train yolov5s --data "$DATA/ssdd/data.yaml" --out "runs/$name-second" \
            --sensor sar --steps 6500 --crop 288 --batch 8 --mosaic 0.25 --box-gain 3 --rate 0.002 \
            --weights "$PWD/runs/$name-first/last.safetensors"
        # SSDD's boxes lie about a pixel up and left of its ships, which mirroring turns into noise.
        edgefuse train yolov5s --data "$DATA/ssdd/data.yaml" --out "runs/$name" \
            --sensor sar --steps 2000 --crop 320 --batch 8 --mosaic 0.15 --box-gain 2 --rate 0.001 --flip 0 \
            --weights "$PWD/runs/$name-second/best.safetensors"
        edgefuse export "$weights" --half --screen --out "$model"
        edgefuse calibrate "$model" "$DATA/ssdd/data.yaml" --out "$table"
        ;;
    ship-optical)
        edgefuse train yolov5s --data "$DATA/masati/data.yaml" --data "$DATA/nwpu/data.yaml" --out "runs/$name-first" \
            --steps 11000 --crop 160 --batch 16
        edgefuse train yolov5s --data "$DATA/masati/data.yaml" --data "$DATA/nwpu/data.yaml" --out "runs/$name-second" \
            --steps 1500 --crop 160 --batch 16 --rate 0.001 --checks 1 --weights "$PWD/runs/$name-first/best.safetensors"
        edgefuse train yolov5s --data "$DATA/masati/data.yaml" --data "$DATA/nwpu/data.yaml" --out "runs/$name-third" \
            --steps 2400 --crop 256 --batch 8 --box-gain 2 --rate 0.001 --checks 1 --seed 1 \
            --weights "$PWD/runs/$name-second/best.safetensors"
        python tools/average_weights.py "runs/$name-second/best.safetensors" "runs/$name-third/best.safetensors" "$weights"
        edgefuse export "$weights" --half --screen --out "$model"
        edgefuse calibrate "$model" "$DATA/masati/data.yaml" "$DATA/nwpu/data.yaml" --out "$table"
        ;;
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
        edgefuse run --input "optical=$pairs/optical" "sar=$pairs/sar" --no-overlay --out runs/fusion
        edgefuse fit --truth "$pairs/truth.json" --out engines/optical-sar.fusion.yaml \
            --input optical=runs/fusion/sources/optical.json sar=runs/fusion/sources/sar.json
        ;;
    ablation) # the table in docs/risnet.md
        for part in infrared rgb "" mutual-information; do
            run="runs/ablation-${part:-whole}" rgb="$DATA/msrs-det/images/val" infrared="$DATA/msrs-det/infrared/val"
            edgefuse train risnet-small --data "$DATA/msrs-det/data.yaml" --out "$run" \
                --steps 500 --checks 1 ${part:+--without "$part"}
            edgefuse export "$run/best.safetensors" --size 480x640 --out "$run/model.onnx"
            case "$part" in rgb) rgb= ;; infrared) infrared= ;; esac
            edgefuse detect "$run/model.onnx" ${rgb:+"$rgb"} ${infrared:+"$infrared"} \
                --conf 0.001 --no-overlay --out "$run/val"
            edgefuse eval "$run/val/coco.json" --truth "$DATA/msrs-det/data.yaml" --by-lighting
        done
        ;;
    *)
        echo "$0: unknown name '$name'" >&2
        exit 2
        ;;
    esac
done
