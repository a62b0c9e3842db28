"""The settings of a way of combining or stacking. They are the parameters of its function that have defaults."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any

import yaml

from ..errors import InputError

SETTINGS_HELP = "NAME=VALUE for the settings of a --method of your own. They are saved with it."


def settings_of(method: Callable[..., Any], given: Iterable[str]) -> dict[str, Any]:
    """All of a method's settings, from words of NAME=VALUE. Defaults too, so a saved run outlives their edit."""
    parameters = inspect.signature(method).parameters.values()
    settings = {each.name: each.default for each in parameters if each.default is not each.empty}
    for name, _, value in (word.partition("=") for word in given):
        if name not in settings:
            raise InputError(f"The method has no setting {name}. It has: {', '.join(settings) or 'none'}.")
        try:
            is_plain = type(settings[name]) in (int, float, str)
            settings[name] = type(settings[name])(value) if is_plain else yaml.safe_load(value)
        except (ValueError, yaml.YAMLError):
            raise InputError(f"--method_settings {name}={value}: give a value like {settings[name]!r}.") from None
    return settings
