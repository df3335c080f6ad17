"""Finds the function that a `module:function` names, and explains a name that finds none."""

import importlib
import inspect
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from types import ModuleType

from midwatch.core.errors import ConfigError
from midwatch.core.paths import exists


def load_module(name: str) -> ModuleType:
    sys.path.insert(0, str(Path.cwd()))
    # Bytecode is checked by whole seconds and size, and so can outlive a quick repair.
    sys.dont_write_bytecode = True
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if f"{name}.".startswith(f"{error.name}."):
            raise ConfigError(
                f"there is no {_file_of(name)} in {Path.cwd()}, nor such a module installed for "
                f"{sys.executable}"
            ) from None
        raise
    except SyntaxError as error:
        if "null bytes" in str(error):  # as PowerShell's > writes it
            raise ConfigError(f"{name}, or a file that it imports, is not saved as UTF-8") from None
        raise
    finally:
        sys.dont_write_bytecode = False


def function_in(module: ModuleType, name: str, takes: Sequence[str]) -> Callable[..., object]:
    found: object = module
    for part in name.split("."):
        if not hasattr(found, part):
            raise ConfigError(_missing(module, name))
        found = getattr(found, part)
    if not callable(found):
        raise ConfigError(f"{name} is a {type(found).__name__}, and not a function")
    if not _accepts(found, len(takes)):
        raise ConfigError(f"{name} must take what it is given, as in {name}({', '.join(takes)})")
    return found


def _file_of(module: str) -> Path:
    return Path(module.replace(".", "/") + ".py")


def _missing(module: ModuleType, name: str) -> str:
    theirs, loaded = _file_of(module.__name__), getattr(module, "__file__", None)
    if exists(theirs) and not (loaded and theirs.samefile(loaded)):
        return f"another module has the name {module.__name__}, and hides {theirs}. Rename the file"
    functions = [
        key
        for key, value in vars(module).items()
        if inspect.isfunction(value) and value.__module__ == module.__name__
    ]
    return f"{module.__name__} has no {name}. Its functions are: {', '.join(functions) or 'none'}"


def _accepts(function: Callable[..., object], count: int) -> bool:
    if hasattr(function, "__wrapped__") or hasattr(function, "__signature__"):
        return True  # a decorator may add some, and yet show those of what it wraps
    try:
        signature = inspect.signature(function, follow_wrapped=False)
    except (TypeError, ValueError):
        return True  # it has none to read, and so only a call can tell
    try:
        signature.bind(*range(count))
    except TypeError:
        return False
    return True
