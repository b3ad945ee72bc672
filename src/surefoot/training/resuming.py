"""The settings with which a run goes on."""

from pathlib import Path
from typing import Any

from surefoot.config.defaults import BUDGETS
from surefoot.config.files import plain, read_settings
from surefoot.config.layers import Request, overlay
from surefoot.config.settings import Config, group_of
from surefoot.errors import ConfigError
from surefoot.runs.checkpoints import Checkpoint
from surefoot.runs.folder import CONFIG
from surefoot.runs.trust import Unnamed

# Settings that made the saved state what it is. The encoder is named again, and checked against its weights.
_FIXED = {name for name in Config.model_fields if group_of(name) == "network"} - {
    "encoder", "log_std_min", "log_std_max", "sequence_length", "precision",
} | {
    "algorithm", "seed", "out", "optimizer", "update", "normalize_observations", "normalize_values", "kl_coefficient",
}  # fmt: skip


def resumed_request(folder: Path, latest: Checkpoint, changes: dict[str, Any], trusted: bool) -> Request:
    """The checkpoint's settings, under those of config.yaml, under `changes`."""
    before = Config(**latest.settings)
    written = Config(**read_settings(folder / CONFIG)).given() if (folder / CONFIG).exists() else before.given()
    changes = Config(**changes).given()
    Unnamed.find(plain(written), changes, trusted, "resume", folder).refuse()
    settings = overlay(before.given() | written, changes)
    for name in sorted(_FIXED & settings.keys()):
        if settings[name] != getattr(before, name):
            raise ConfigError(
                f"{name} cannot change from {getattr(before, name)} to {settings[name]} in a run that has begun."
                " Leave it as it was, or train a new run."
            )
    extended = any(name in changes for name in BUDGETS) and "target" not in changes
    if extended and latest.notes["record"]["confirmed"] is not None:
        settings["target"] = None  # or a run that has met its target would stop at once
    return Request({"schedule_steps": before.schedule_steps} | settings, list(changes))
