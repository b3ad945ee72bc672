"""The settings with which a run goes on."""

from pathlib import Path
from typing import Any

from surefoot.config.files import plain, read_config, to_yaml
from surefoot.config.layers import Layer, Request, outdated, overlay
from surefoot.config.settings import BUDGETS, Config, group_of
from surefoot.errors import ConfigError
from surefoot.runs.checkpoints import Checkpoint, has_latest, read_latest
from surefoot.runs.folder import CONFIG, SUMMARY, has_begun
from surefoot.runs.trust import Unnamed
from surefoot.training.budget import amounts

# Settings that made the saved state what it is. The encoder is named again, and checked against its weights.
_FIXED = {name for name in Config.model_fields if group_of(name) == "network"} - {
    "encoder", "log_std_min", "log_std_max", "sequence_length", "precision",
} | {
    "algorithm", "seed", "out", "optimizer", "update", "normalize_observations", "normalize_values", "kl_coefficient",
    "start_from",
}  # fmt: skip


def checkpoint_to_resume(folder: Path) -> Checkpoint | None:
    """The latest checkpoint; None for a run that was killed before its first, and so starts again."""
    if has_begun(folder) and not (has_latest(folder) or (folder / SUMMARY).exists()):
        return None
    return read_latest(folder)


def resumed_request(folder: Path, latest: Checkpoint | None, changes: dict[str, Any], trusted: bool) -> Request:
    """The checkpoint's settings, under those of config.yaml, under `changes`."""
    before = Config(**(latest.settings if latest else read_config(folder / CONFIG)))
    written = read_config(folder / CONFIG) if _was_edited(folder / CONFIG, before) else {}
    changes, stored = Config(**changes).given(), overlay(before.given(), written)
    Unnamed.find(plain(stored), changes, trusted, "resume", folder).refuse()
    settings = overlay(stored, changes)
    old, new = plain(dict(before)), plain(settings)
    changed = [name for name in new if new[name] != old[name]]
    typed, recorded = list(dict.fromkeys([*changed, *changes])), Layer(before.given())
    stale = outdated(recorded, {name: settings[name] for name in typed}, resuming=True)
    settings = {name: value for name, value in settings.items() if name not in stale}
    if latest is not None:
        _refuse_changes(changed, before, settings, latest)
        # No rule may choose these anew: not even a setting that was added after the run was made.
        settings |= {name: getattr(before, name) for name in _FIXED}
        extended = any(name in changed or name in changes for name in BUDGETS)
        if extended and latest.notes["record"]["confirmed"] is not None and "target" not in [*changed, *changes]:
            settings["target"] = None  # or a run that has met its target would stop at once
    return Request(settings, typed, recorded.is_auto() and "backend" not in typed)


def _was_edited(path: Path, config: Config) -> bool:
    """A file that is as the run wrote it is not read, so the limits on what people write do not apply to it."""
    content = to_yaml(config.given()).encode()
    try:
        return path.stat().st_size != len(content) or path.read_bytes() != content
    except OSError:
        return path.exists()


def _refuse_changes(changed: list[str], before: Config, settings: dict[str, Any], latest: Checkpoint) -> None:
    used = amounts(int(latest.tensors["steps"]), int(latest.tensors["iterations"]), latest.notes["seconds"])
    for name in changed:
        if name in _FIXED:
            raise ConfigError(
                f"{name} cannot change from {getattr(before, name)} to {settings[name]} in a run that has begun."
                " Leave it as it was, or train a new run."
            )
        if name in used and settings[name] and settings[name] < used[name]:
            raise ConfigError(
                f"{name}={settings[name]:,} is the budget in all, and the run has used {round(used[name], 2):,}."
                " Give a larger number."
            )
