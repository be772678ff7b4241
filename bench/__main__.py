"""Run every benchmark, or those named: make bench ONLY="peers host". Tables and plots go to out/bench."""

import argparse
import importlib

from bench.common import DATA, OUT

HOMES = {
    "ships": "ships",
    "scales": "ships",
    "land": "ships",
    "screen": "ships",
    "ports": "ports",
    "hulls": "hulls",
    "street": "accuracy",
    "risnet": "accuracy",
    "ablation": "ablation",
    "peer_training": "peer_training",
    "peers": "peers",
    "sahi": "peers",
    "ocean": "ocean",
    "host": "frames",
    "foreign": "foreign",
    "table5": "fusion_accuracy",
    "vtuav": "fusion_accuracy",
    "fuse": "fusion_speed",
    "radiometry": "reading",
    "swath": "scenes",
    "strip": "strips",
    "budget": "strips",
    "supervisor": "soak",
    "soak": "soak",
    "strip_soak": "soak",
    "interfaces": "interfaces",
    "folder_run": "interfaces",
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(HOMES))
names = parser.parse_args().names or list(HOMES)
if unknown := set(names) - set(HOMES):
    parser.error(f"no benchmark is called {unknown.pop()}; choose from {', '.join(HOMES)}")
if not DATA.is_dir():
    parser.error(f"the benchmarks read their data from {DATA}")
OUT.mkdir(parents=True, exist_ok=True)
for name in names:
    getattr(importlib.import_module(f"bench.{HOMES[name]}"), name)()
