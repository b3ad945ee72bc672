"""Checks of the keywords that Surefoot's own wrappers take."""

from typing import Any

import numpy as np

from surefoot.errors import ConfigError


def is_whole(value: Any) -> bool:
    """Whether `value` is a whole number, as opposed to a float or a flag that equals one."""
    return isinstance(value, int | np.integer) and not isinstance(value, bool)


def is_list(value: Any) -> bool:
    """Whether `value` holds items in order, as opposed to text, a mapping or a single number."""
    return isinstance(value, list | tuple | range) or (isinstance(value, np.ndarray) and value.ndim == 1)


def require_counts(wrapper: str, **keywords: Any) -> None:
    """Raise unless each keyword is a whole number from 1."""
    for name, value in keywords.items():
        if not (is_whole(value) and value >= 1):
            raise refusal(wrapper, name, value, "a whole number from 1")


def refusal(wrapper: str, name: str, value: Any, wanted: str) -> ConfigError:
    """The error for a keyword whose value cannot be used."""
    return ConfigError(f"{name} of the {wrapper} wrapper cannot be {value!r:.80}. Give {wanted}.")
