"""Installing a bundle, and going back. Until the last step nothing that is running is touched."""

from __future__ import annotations

import dataclasses
import logging
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from edgefuse.bundles import signing
from edgefuse.bundles.archive import Bundle, Manifest, read_manifest
from edgefuse.bundles.slots import Root, State, damage_in, identity_of, remove_unless_in_use
from edgefuse.core.errors import EdgefuseError, InputError
from edgefuse.core.files import StrPath, locked, read_bytes, sync_folder, write_bytes
from edgefuse.core.progress import Progress
from edgefuse.runtime.opening import ENGINES_FOLDER, LoadOptions, open_slot

log = logging.getLogger(__name__)


def install(
    file: StrPath,
    root_path: StrPath,
    *,
    allow_unsigned: bool = False,
    backend: str | None = None,
    progress: Progress | None = None,
) -> str:
    """Verify, unpack, build and test a bundle, and only then make it the active one. Returns its identity.

    `allow_unsigned` lets a root that trusts no key take this bundle, and later ones, with no check of who made them.
    """
    root = Root(Path(root_path).absolute())
    has_key = root.public_key.exists()
    bundle = Bundle.read(file, root.public_key if has_key else None)
    identity = bundle.manifest.identity
    if not (has_key or allow_unsigned or _state_or_remains(root).unsigned):
        raise InputError(
            f"{root_path}: trusts no key, so cannot tell who made {file}; run 'edgefuse bundle trust KEY.pub' first,"
            " or install with --allow-unsigned"
        )
    with locked(root.path):
        old = _state_or_remains(root)
        _refuse_if_older(bundle, old)
        _sweep(root)
        slot = root.new_slot(identity)
        try:
            bundle.unpack(slot, root.folders())
            _build_and_test(slot, old.slots, LoadOptions({"backend": backend}, progress=progress))
            for folder in (slot, slot.parent, root.path, root.path.parent):
                sync_folder(folder)
            ways_back = [other for other in old.slots if identity_of(other) != identity and not damage_in(other)]
            root.switch(State((slot, *ways_back[:1]), _history_with(bundle.manifest, old), unsigned=not has_key))
        finally:
            _sweep(root)
    log.info("installed bundle %s in %s", identity, root.path)
    return identity


def _state_or_remains(root: Root) -> State:
    """The root's state or, since an install is how a damaged state is mended, what its slots still tell."""
    try:
        return root.state()
    except InputError:
        if not root.folders():
            raise InputError(f"{root.path}: holds a file named 'state', but is not a bundle root") from None
    history = {}
    for slot in root.folders():
        with suppress(InputError):
            history[identity_of(slot)] = read_manifest(slot).serial
    return State(history=history)


def _history_with(manifest: Manifest, state: State) -> dict[str, int]:
    history = dict(state.history)
    if history.get(manifest.identity) != manifest.serial:  # old content under a new serial is a new bundle
        history.pop(manifest.identity, None)
    history[manifest.identity] = manifest.serial
    return history


def _refuse_if_older(bundle: Bundle, state: State) -> None:
    """Serials decide. Between equal ones, as unnumbered bundles have, the one that this root met first is older."""
    if not state.history:
        return
    active = identity_of(state.slots[0]) if state.slots else list(state.history)[-1]
    serial, active_serial = bundle.manifest.serial, state.history[active]
    met = list(_history_with(bundle.manifest, state))
    if serial < active_serial:
        why = f"its serial is {serial}, and the active one's {active_serial}"
    elif serial == active_serial and met.index(bundle.manifest.identity) < met.index(active):
        why = "it was installed here before that one"
    else:
        return
    raise InputError(
        f"{bundle.path}: is older than the active bundle {active} ({why}); go back with 'edgefuse bundle rollback',"
        f" or create it again with --serial {active_serial + 1}"
    )


def _sweep(root: Root) -> None:
    """Remove what failed installs and replaced bundles left, unless it is unknown which slots are wanted."""
    with suppress(InputError):
        for folder in set(root.folders()) - set(root.slots()):
            remove_unless_in_use(folder)
    for scratch in root.path.glob(f".{'[0-9a-f]' * 12}.part"):  # as core.files.replacing names them
        scratch.unlink()


def _build_and_test(slot: Path, old_slots: Sequence[Path], options: LoadOptions) -> None:
    # An unchanged model need not be built again. Copies, not links: one bad sector must not take both slots.
    if old_slots:
        for engine in old_slots[0].glob(f"{ENGINES_FOLDER}/[!.]*"):
            with suppress(InputError):
                write_bytes(slot / ENGINES_FOLDER / engine.name, read_bytes(engine))
    with open_slot(slot, options) as ensemble:
        detectors = ensemble.detectors.values()
        used = {detector.engine_file for detector in detectors}
        used |= {detector.scout.engine_file for detector in detectors if detector.scout}
    if None in used:
        raise EdgefuseError(f"{slot / ENGINES_FOLDER}: the engines could not be written; is the disk full?")
    for engine in slot.glob(f"{ENGINES_FOLDER}/*.engine"):
        if engine not in used:
            engine.unlink()


def rollback(root_path: StrPath) -> str:
    """Make the previous bundle the active one, and the reverse. Returns the identity of the one now active."""
    root = Root(Path(root_path).absolute())
    root.installed()  # before the lock, which would make a mistyped folder
    with locked(root.path):
        state = root.state()
        if len(state.slots) == 1:
            raise InputError(f"{root_path}: there is no previous bundle to go back to")
        active, previous = state.slots
        if damage := damage_in(previous):
            raise EdgefuseError(f"the previous bundle cannot be run, so nothing was changed: {damage}")
        root.switch(dataclasses.replace(state, slots=(previous, active)))
    log.info("went back to bundle %s in %s", identity_of(previous), root.path)
    return identity_of(previous)


def trust(public_key: StrPath, root_path: StrPath) -> None:
    """From now on, install in this root only bundles signed for this key. A new key's serials start afresh."""
    key = signing.load_key(public_key, private=False)
    root = Root(Path(root_path))
    with locked(root.path):
        is_another = False
        with suppress(InputError):  # there was none, or it is damaged and is being sent again
            is_another = not signing.same_key(key, signing.load_key(root.public_key, private=False))
        state = _state_or_remains(root)
        write_bytes(root.public_key, read_bytes(public_key))
        if state.slots:
            history = dict.fromkeys(state.history, 0) if is_another else state.history
            root.switch(State(state.slots, history, unsigned=False))
