"""Which Python values a function can read.

They are all that can be reached from it and its arguments, and from the globals of the code that
has run, through containers and through the attributes that this code names.
"""

import copy
import dis
import functools
from types import CodeType, ModuleType
from typing import Any

from netrt.torch import internals
from netrt.torch.attributes import settings_of
from netrt.torch.places import is_library

OWN_FOLDER = __file__.removesuffix("watch.py")
_MAKE_NAMES = frozenset(["getattr", "vars", "__dict__", "attrgetter"])


class Watch:
    """What the code that has run so far names.

    As it grows, a state either stays the same or becomes unlike any earlier one.
    """

    def __init__(self) -> None:
        self.codes: set[CodeType] = set()
        self.names = {*internals.MODULE_TABLES}
        self.every_attribute = False  # since some code makes up the names
        self.globals: dict[int, tuple[dict[str, Any], dict[str, None]]] = {}

    def copy(self) -> "Watch":
        new = copy.copy(self)
        new.codes, new.names = {*self.codes}, {*self.names}
        new.globals = {key: (scope, {**names}) for key, (scope, names) in self.globals.items()}
        return new

    def add(self, code: CodeType, scope: dict[str, Any]) -> None:
        self.codes.add(code)
        if code.co_filename.startswith(OWN_FOLDER):
            return
        self.names.update(code.co_names, (x for x in code.co_consts if isinstance(x, str)))
        is_users = not is_library(code.co_filename)
        if is_users and (names := _globals_of(code)):
            self.globals.setdefault(id(scope), (scope, {}))[1].update(dict.fromkeys(names))
        makes_names = is_users and not _MAKE_NAMES.isdisjoint(code.co_names)
        self.every_attribute |= makes_names or code is settings_of.__code__

    def has_all_of(self, x: Any) -> bool:
        return self.every_attribute and not isinstance(x, type | ModuleType)


@functools.lru_cache(4096)
def _globals_of(code: CodeType) -> list[str]:
    return [x.argval for x in dis.get_instructions(code) if x.opname.endswith("_GLOBAL")]
