"""Every error that edgefuse raises. Messages name the file, the cause and, where there is one, the remedy."""

from __future__ import annotations

import difflib
import importlib
from collections.abc import Iterable
from types import ModuleType


class EdgefuseError(Exception):
    """Base of every error we raise. The command line exits with status 1."""


class InputError(EdgefuseError, ValueError):
    """A file, array or setting from the caller cannot be used. The command line exits with status 2."""


class BackendError(EdgefuseError):
    """A back end is missing, or failed to build or run an engine."""


class MissingExtraError(EdgefuseError, ImportError):
    """An optional dependency is not installed."""


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"{module} is needed for this ({error}); install the '{extra}' extra: pip install '.[{extra}]'"
        ) from error


def suggest(word: object, known: Iterable[str]) -> str:
    """The end of a message about an unknown name: the near one, or else all of them."""
    names = list(known)
    if not names:
        return "there are none"
    near = difflib.get_close_matches(str(word).lower(), names, n=1)
    return f"did you mean '{near[0]}'?" if near else f"expected one of: {', '.join(names)}"
