"""Benchmarks, side by side with peers. Importing this turns the peers' telemetry and downloads off."""

import os

os.environ.update(
    CI="true",  # OpenVINO and NNCF send nothing where this is set
    NNCF_DEV="1",
    ORT_DISABLE_TELEMETRY="1",
    HF_HUB_OFFLINE="1",
    YOLO_OFFLINE="true",
    YOLO_AUTOINSTALL="false",
    YOLOv5_AUTOINSTALL="false",
    YOLOv5_VERBOSE="false",
)
