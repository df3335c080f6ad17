"""Prints each module that the installed Python cannot import, with the package that it lacks."""

import importlib
import json
import pkgutil

import midwatch

lacking = {}
for module in pkgutil.walk_packages(midwatch.__path__, "midwatch.", lambda _: None):
    try:
        if module.name != "midwatch.__main__":
            importlib.import_module(module.name)
    except ModuleNotFoundError as error:
        lacking[module.name] = error.name.partition(".")[0]
print(json.dumps(lacking))
