"""Find the commands that take no operator. Each module is named for its command and exports it as `command`."""

import importlib
import pkgutil

import click


def names() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(__path__)]


def load(name: str) -> click.Command:
    command: click.Command = importlib.import_module(f"{__name__}.{name}").command
    return command
