"""A function's type hints, with the names that only a type checker sees."""

import ast
import inspect
from collections.abc import Callable, Iterator
from contextlib import suppress
from types import SimpleNamespace
from typing import Any, TypeVar, get_type_hints

from pydantic import TypeAdapter

from reach_routing.common.typed_values import Codec

T = TypeVar("T")
_MOST_KEPT = 256
_result_codecs: dict[object, Codec] = {}


class Hints:
    def __init__(self, function: Any) -> None:
        self._function = inspect.unwrap(function)
        self._globals: dict[str, Any] = getattr(self._function, "__globals__", {})
        self._names = {each.__name__: each for each in getattr(self._function, "__type_params__", ())}

    def of(self, name: str) -> Any:
        """A parameter's hint, or with "return" the result's. It works even if the other hints cannot be resolved."""
        alone = SimpleNamespace(__annotations__={name: self._function.__annotations__.get(name, Any)})
        return self._resolving(lambda: get_type_hints(alone, self._globals, self._names, include_extras=True)[name])

    def codec(self, hint: Any) -> Codec:
        adapter: TypeAdapter[Any] = TypeAdapter(hint)
        self._resolving(lambda: adapter.rebuild(_types_namespace=self._globals | self._names))
        return Codec(adapter)

    def result_codec(self) -> Codec:
        """Cached by code object, since a function that is defined inside a tool is a new object at each call."""
        key = self._function.__code__, self._function.__annotations__["return"]
        if (codec := _result_codecs.get(key)) is None:
            if len(_result_codecs) >= _MOST_KEPT:
                _result_codecs.clear()
            codec = _result_codecs[key] = self.codec(self.of("return"))
        return codec

    def _resolving(self, build: Callable[[], T]) -> T:
        while True:
            try:
                return build()
            except NameError as error:
                name = error.name or ""
                if name in self._names or not (found := self._class_member(name) or self._for_type_checker(name)):
                    raise
                self._names[name] = found

    def _class_member(self, name: str) -> Any:
        outermost, *inner = self._function.__qualname__.split(".")
        owner = self._globals.get(outermost)
        for each in [*inner[:-1], name]:
            owner = getattr(owner, each, None) if isinstance(owner, type) else None
        return owner

    def _for_type_checker(self, name: str) -> Any:
        """Runs the name's definition under `if TYPE_CHECKING`. A failed import, as of a stub, gives `Any`."""
        for statement in _type_checking_statements(inspect.getmodule(self._function)):
            if isinstance(statement, ast.Import | ast.ImportFrom):
                statement.names = [a for a in statement.names if (a.asname or a.name.partition(".")[0]) == name]
                if statement.names:
                    with suppress(ImportError):
                        return self._run(statement)[name]
                    return Any
            elif name in _assigned(statement):
                return self._resolving(lambda: self._run(statement))[name]  # noqa: B023
        return None

    def _run(self, statement: ast.stmt) -> dict[str, Any]:
        names = self._globals | self._names
        exec(compile(ast.Module([statement], []), "<TYPE_CHECKING>", "exec"), names)
        return names


def _type_checking_statements(module: Any) -> Iterator[ast.stmt]:
    with suppress(OSError, TypeError):  # it has no source
        for node in ast.walk(ast.parse(inspect.getsource(module))):
            if isinstance(node, ast.If) and ast.unparse(node.test).endswith("TYPE_CHECKING"):
                yield from node.body


def _assigned(statement: ast.stmt) -> set[str]:
    if isinstance(statement, ast.ClassDef):
        return {statement.name}
    return {each.id for each in ast.walk(statement) if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)}
