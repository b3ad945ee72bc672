"""The study folder: `study.json` says what it studies, and each trial is a run folder inside it."""

import contextlib
import functools
import hashlib
import json
import re
import types
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from surefoot import references
from surefoot.config.files import plain
from surefoot.config.relevance import effective_settings
from surefoot.envs.source import Source
from surefoot.errors import RunError
from surefoot.runs.files import write_atomically
from surefoot.runs.folder import LOCK, new_folder
from surefoot.studies.plan import Plan
from surefoot.studies.trials import FREE_TO_CHANGE
from surefoot.studies.variants import Variant

STUDY, RESULTS, CHART = "study.json", "results.json", "curves.png"


def trial_folder(study: Path, position: int, variant: Variant, seed: int) -> Path:
    return study / f"{position + 1}-{_slug(variant.name)}" / f"seed-{seed}"


def default_folder(plan: Plan) -> Path:
    """A name that follows from the settings, so that the same command finds the same study.

    Objects that have no reference, such as lambdas, cannot be told apart for sure, so they always get a new folder.
    """
    env = _slug(re.split(r"[:/\\]", Source(plan.variants[0].config.env).name)[-1])
    name = f"{'tune' if plan.search else 'compare'}-{env}"
    identity = _identity(plan)
    if "<object " in json.dumps(identity):
        return new_folder(Path("runs"), name)
    return Path("runs", f"{name}-{_digest(identity)}")


def claim(folder: Path, plan: Plan) -> None:
    """Record the plan in an empty folder; raise if the folder holds anything but this same study."""
    ours = _identity(plan)
    if all(entry.name in (LOCK, f".{STUDY}.partial") for entry in folder.iterdir()):
        write_atomically(folder / STUDY, json.dumps({"variants": ours}, indent=2).encode() + b"\n")
        return
    try:
        difference = _difference(json.loads((folder / STUDY).read_bytes())["variants"], ours)
    except OSError, ValueError, LookupError, TypeError:
        raise RunError(f"{folder} holds something else, and Surefoot never overwrites. Choose another out.") from None
    if difference:
        raise RunError(
            f"{folder} holds a different study ({difference}), and Surefoot never overwrites. Choose another out, or"
            " repeat that study's command to continue it."
        )


def _slug(name: str) -> str:
    return re.sub(r"[^\w.=-]+", "-", name)[:60].strip("-.")


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:8]


def _identity(plan: Plan) -> list[dict[str, Any]]:
    """All that decides the result of a trial, given its seed."""
    identity = []
    for variant in plan.variants:
        effective = effective_settings(variant.config, bool(variant.facts.actions.bounded))
        settings = {name: value for name, value in effective.items() if name not in ("seed", *FREE_TO_CHANGE)}
        settings |= plan.search
        identity.append({"name": variant.name, "settings": plain(settings), "code": _digest(_code_in(settings))})
    return json.loads(json.dumps(identity))


def _code_in(value: Any) -> list[Any]:
    """The code of the functions among some settings that a run cannot refer to, and the plain values that they use."""
    if isinstance(value, Mapping | list | tuple):
        return [found for item in (value.values() if isinstance(value, Mapping) else value) for found in _code_in(item)]
    if isinstance(value, functools.partial):
        arguments = [*value.args, *value.keywords.values()]
        return [references.describe(value.func), *_code_in(value.func), *_plain_among(arguments)]
    if not isinstance(value, types.FunctionType) or not references.is_placeholder(references.describe(value)):
        return []
    code = value.__code__
    used = [*code.co_consts, *(value.__defaults__ or ()), *map(value.__globals__.get, code.co_names)]
    with contextlib.suppress(ValueError):  # an enclosed variable that has no value yet
        used += [cell.cell_contents for cell in value.__closure__ or ()]
    return [code.co_code.hex(), code.co_names, *_plain_among(used)]


def _plain_among(values: list[Any]) -> list[Any]:
    return [value for value in values if isinstance(value, str | int | float)]


def _difference(theirs: list[dict[str, Any]], ours: list[dict[str, Any]]) -> str | None:
    if (names := [variant["name"] for variant in theirs]) != [variant["name"] for variant in ours]:
        return f"it compares {', '.join(names)}"
    for old, new in zip(theirs, ours, strict=True):
        for name in old["settings"] | new["settings"]:
            if (before := old["settings"].get(name)) != (now := new["settings"].get(name)):
                return f"its {name} is {before}, not {now}"
        if old["code"] != new["code"]:
            return "a function that it was given has changed"
    return None
