"""How each primitive treats the axes of its operands, and what it becomes for one item."""

import importlib
import pkgutil

from jaxshim.fusion.rules.rule import RULES, Item, Labels, Rule

__all__ = ["RULES", "Item", "Labels", "Rule"]

# These modules fill RULES when they run. An import statement would not run them under
# `python -X lazy_imports=all`, because nothing here uses their names.
for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
