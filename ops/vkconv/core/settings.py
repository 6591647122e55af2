"""The environment variables. No other module reads them."""

import os
from dataclasses import dataclass
from pathlib import Path

import platformdirs


@dataclass(frozen=True)
class Switches:
    """Features that the user turned off, or on against the policy."""

    disabled: frozenset[str] = frozenset()
    forced: frozenset[str] = frozenset()


def device() -> str | None:
    return os.environ.get("VKCONV_DEVICE", "").strip() or None


def cache_dir() -> Path:
    chosen = os.environ.get("VKCONV_CACHE_DIR")
    return (
        Path(chosen).expanduser().absolute() if chosen else platformdirs.user_cache_path("vkconv")
    )


def validate() -> bool:
    return "1" in _words("VKCONV_VALIDATE", {"0", "1"})


def switches() -> Switches:
    disabled = _words("VKCONV_DISABLE", {"collectives", "coopmat", "fusion", "queues", "repack"})
    forced = _words("VKCONV_FORCE", {"collectives"})
    if both := disabled & forced:
        raise ValueError(f"VKCONV_DISABLE and VKCONV_FORCE both name {', '.join(both)}: unset one")
    return Switches(disabled, forced)


def _words(variable: str, known: set[str]) -> frozenset[str]:
    words = frozenset(os.environ.get(variable, "").lower().replace(",", " ").split())
    if unknown := words - known:
        raise ValueError(f"{variable} takes {', '.join(sorted(known))}; got {min(unknown)!r}")
    return words
