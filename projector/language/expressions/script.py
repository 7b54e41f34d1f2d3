"""Python source under construction.

Its text is made only of this package's own fragments and generated names. Whatever a user wrote, even a field's name,
goes in through `refer`, so a resource cannot bring in code.
"""

import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

_BUILTINS = {builtin.__name__: builtin for builtin in (bool, dict, int, len, list, str, type, Exception)}


class Script:
    """One function."""

    def __init__(self, parameters: str) -> None:
        self._lines = [f"def function({parameters}):"]
        self._objects: dict[str, Any] = {}
        self._names: dict[int, str] = {}
        self._numbers = itertools.count()
        self.depth = 1

    @property
    def text(self) -> str:
        return "\n".join(self._lines)

    def refer(self, thing: object) -> str:
        """The name by which the code reaches an object."""
        name = self._names.setdefault(id(thing), f"c{len(self._names)}")
        self._objects[name] = thing
        return name

    def call(self, function: Callable[..., object], *args: str) -> str:
        return f"{self.refer(function)}({', '.join(args)})"

    def local(self) -> str:
        return f"t{next(self._numbers)}"

    def add(self, *lines: str) -> None:
        self._lines += ("    " * self.depth + line for line in lines)

    def assign(self, code: str) -> str:
        name = self.local()
        self.add(f"{name} = {code}")
        return name

    @contextmanager
    def block(self, head: str) -> Iterator[None]:
        self.add(f"{head}:")
        self.depth += 1
        yield
        self.depth -= 1

    def build(self) -> Callable[..., Any]:
        namespace: dict[str, Any] = {"__builtins__": _BUILTINS, **self._objects}
        exec(compile(self.text, "<projection>", "exec"), namespace)
        function: Callable[..., Any] = namespace["function"]
        return function
