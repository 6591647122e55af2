"""The environment variables, which no other module reads, and where vkconv's files are."""

import os
import time
from dataclasses import dataclass
from pathlib import Path

import platformdirs

_INSTALLED = Path(__file__).parents[1] / "spv"
SPIRV = _INSTALLED if _INSTALLED.is_dir() else Path(__file__).parents[3] / "shaders" / "spv"

TUNING_FILE = "tuning.jsonl"

IMPORTED_AT = time.time()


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


def cache_bytes() -> int:
    """The most that the stored plans may take."""
    text = os.environ.get("VKCONV_CACHE_BYTES", "").strip() or "8e9"
    try:
        return int(float(text))
    except (ValueError, OverflowError):
        raise ValueError(f"VKCONV_CACHE_BYTES takes a number, such as 2e9; got {text!r}") from None


def preloaded() -> str:
    """Libraries that stand between a driver and its GPU, as a shim does that computes nothing."""
    return os.environ.get("LD_PRELOAD", "")


def validate() -> bool:
    return "1" in _words("VKCONV_VALIDATE", {"0", "1"})


def switches() -> Switches:
    features = {"collectives", "coopmat", "fusion", "plans", "queues", "repack"}
    disabled = _words("VKCONV_DISABLE", features)
    forced = _words("VKCONV_FORCE", {"collectives"})
    if both := disabled & forced:
        raise ValueError(f"VKCONV_DISABLE and VKCONV_FORCE both name {', '.join(both)}: unset one")
    return Switches(disabled, forced)


def _words(variable: str, known: set[str]) -> frozenset[str]:
    words = frozenset(os.environ.get(variable, "").lower().replace(",", " ").split())
    if unknown := words - known:
        raise ValueError(f"{variable} takes {', '.join(sorted(known))}; got {min(unknown)!r}")
    return words
