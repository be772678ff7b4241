"""`bundle` and `downlink`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from edgefuse.cli import common
from edgefuse.cli.common import Arguments, Bars, command, complain, given, print_facts, print_json, refuse_to_overwrite
from edgefuse.errors import InputError


def add_commands(commands: Any) -> None:
    bundle = commands.add_parser("bundle", help="Pack, install and roll back pipelines.").add_subparsers(
        metavar="ACTION", required=True
    )
    parser = command(bundle, "create", create)
    parser.add_argument("pipeline", nargs="?", help="default: optical + SAR")
    parser.add_argument("--out", required=True, metavar="FILE")
    parser.add_argument("--input", action="extend", nargs="+", metavar="NAME=PATH", help="the known-answer frame")
    parser.add_argument("--base", metavar="BUNDLE", help="leave out the files that this installed bundle has")
    parser.add_argument("--key", help="sign with this private key")
    parser = command(bundle, "verify", verify)
    parser.add_argument("file")
    parser.add_argument("--key", help="require a signature for this public key")
    installing = command(bundle, "install", install)
    installing.add_argument("file")
    common.add_engine_options(installing, precision=False)
    reporting, trusting = command(bundle, "status", status), command(bundle, "trust", trust)
    reporting.add_argument("--json", action="store_true")
    trusting.add_argument("key", metavar="KEY.pub")
    for parser in (installing, command(bundle, "rollback", rollback), reporting, trusting):
        parser.add_argument("--root", required=True, metavar="DIR")
    command(bundle, "keygen", keygen).add_argument("--out", required=True, metavar="KEY")

    downlink = commands.add_parser("downlink", help="Results to CCSDS packets, and back.").add_subparsers(
        metavar="ACTION", required=True
    )
    parser = command(downlink, "encode", encode)
    parser.add_argument("file", metavar="RESULT.json")
    parser.add_argument("--out", required=True, metavar="FILE")
    parser.add_argument("--apid", type=int, help="default: 100")
    parser.add_argument("--max-packet", type=int, metavar="BYTES", help="default: 1024")
    parser.add_argument("--budget", type=int, metavar="BYTES", help="send only the best ships that fit")
    parser.add_argument("--sequence", type=int, help="the first packet's sequence count; default: 0")
    parser = command(downlink, "decode", decode)
    parser.add_argument("file")
    parser.add_argument("--out", required=True, metavar="RESULT.json")
    parser.add_argument("--apid", type=int, help="pass over packets of any other")


def create(arguments: Arguments) -> None:
    """Pack a pipeline, its models and a known-answer test into one file."""
    from edgefuse.flight.packing import create_bundle
    from edgefuse.outputs.pairing import pair_frames

    refuse_to_overwrite(arguments.out, arguments.pipeline, arguments.base, arguments.key)
    inputs = pair_frames(common.named_paths(arguments.input))[0] if arguments.input else None
    options = given(arguments, "base", "key")
    manifest = create_bundle(arguments.pipeline, arguments.out, inputs=inputs, progress=Bars(), **options)
    print(f"wrote {arguments.out}: bundle {manifest.identity}, {Path(arguments.out).stat().st_size:,} bytes")


def verify(arguments: Arguments) -> None:
    """Check every byte of a bundle."""
    from edgefuse.bundles.archive import Bundle

    bundle = Bundle.read(arguments.file, arguments.key)
    signature = "signature good" if arguments.key else "signed (give --key to check)" if bundle.signed else "not signed"
    carried = f"carries {len(bundle.contents)} of its {len(bundle.manifest.files)} files"
    print(f"bundle {bundle.manifest.identity}: whole, {signature}, {carried}")


def install(arguments: Arguments) -> None:
    """Verify, build and test a bundle, and only then switch to it."""
    from edgefuse.flight import updates

    print(f"active: {updates.install(arguments.file, arguments.root, backend=arguments.backend, progress=Bars())}")


def rollback(arguments: Arguments) -> None:
    """Go back to the previous bundle."""
    from edgefuse.flight import updates

    print(f"active: {updates.rollback(arguments.root)}")


def status(arguments: Arguments) -> int:
    """Show both slots, and check their files."""
    from edgefuse.bundles.slots import ROLES, Root

    report = Root(Path(arguments.root)).status()
    (print_json if arguments.json else print_facts)(report)
    damaged = any(report[role] and report[role]["damage"] for role in ROLES)
    return common.FAILED if report["runs"] is None else common.DEGRADED if damaged else 0


def keygen(arguments: Arguments) -> None:
    """Make an Ed25519 key pair for signing bundles."""
    from edgefuse.bundles.signing import make_keys

    print(f"wrote {arguments.out} (keep it on the ground) and {make_keys(arguments.out)}")


def trust(arguments: Arguments) -> None:
    """Make a root take only bundles signed for this public key."""
    from edgefuse.flight import updates

    updates.trust(arguments.key, arguments.root)
    print(f"{arguments.root} now takes only bundles signed for {arguments.key}")


def encode(arguments: Arguments) -> None:
    """Turn a result into CCSDS space packets."""
    from edgefuse.files import read_json, write_bytes
    from edgefuse.flight import downlink

    refuse_to_overwrite(arguments.out, arguments.file)
    result = read_json(arguments.file)
    try:
        packets = downlink.encode(result, **given(arguments, "apid", "max_packet", "budget", "sequence"))
    except InputError as error:
        raise InputError(f"{arguments.file}: {error}") from error
    write_bytes(arguments.out, b"".join(packets))
    counts = downlink.decode(packets).results[0]["downlink"]
    sent = f"{counts['found'] - counts['left_out']} of {counts['found']} detections"
    print(f"wrote {arguments.out}: {sent} in {len(packets)} packets, {sum(map(len, packets)):,} bytes")


def decode(arguments: Arguments) -> int:
    """Turn packets back into a result, or into a list of results if they are of several frames."""
    from edgefuse.files import read_bytes, write_json
    from edgefuse.flight import downlink

    refuse_to_overwrite(arguments.out, arguments.file)
    received = downlink.decode(read_bytes(arguments.file, downlink.MAX_STREAM_BYTES), apid=arguments.apid)
    if not received.results:
        raise InputError(f"{arguments.file}: holds no whole edgefuse packet: it is damaged, or another kind of file")
    link = {name: getattr(received, name) for name in ("packets", "repeated", "reordered", "damaged")}
    results = [result | {"downlink": result["downlink"] | link} for result in received.results]
    write_json(arguments.out, results[0] if len(results) == 1 else results)
    lost, left_out = (sum(result["downlink"][key] for result in results) for key in ("lost", "left_out"))
    summary = ", ".join(f"{count} {name}" for name, count in link.items())
    (print if received.whole else complain)(
        f"wrote {arguments.out}: {summary}; detections: {lost} lost, {left_out} left out"
    )
    return 0 if received.whole else common.DEGRADED
