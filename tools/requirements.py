"""Print the requirements of the base install and of the named extras, for `make`.

pip cannot be told to leave out one dependency, and on a Jetson the OpenCV wheel would hide JetPack's own.
"""

import argparse
import configparser

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("extras", nargs="*")
parser.add_argument("--no-opencv", action="store_true")
arguments = parser.parse_args()

config = configparser.ConfigParser()
config.read("setup.cfg")
lists = [config["options"]["install_requires"], *(config["options.extras_require"][name] for name in arguments.extras)]
for line in "\n".join(lists).splitlines():
    if line and not (arguments.no_opencv and line.startswith("opencv")):
        print(line)
