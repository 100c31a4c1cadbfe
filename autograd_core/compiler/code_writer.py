"""Helpers for generating Python source. Objects are bound to generated names, so user text never becomes code."""

from typing import Any


class CodeWriter:
    """The global namespace of one generated function, and the expressions that refer to it."""

    def __init__(self) -> None:
        self.namespace: dict[str, Any] = {}
        self._names_by_id: dict[int, str] = {}
        self._variable_count = 0

    def bind_object(self, obj: Any) -> str:
        """Return an expression for `obj`: a literal, or a global name that is bound to it."""
        if obj is None or type(obj) is bool or (type(obj) is int and abs(obj) < 256):
            return repr(obj)
        if id(obj) not in self._names_by_id:
            self._names_by_id[id(obj)] = name = f"c{len(self._names_by_id)}"
            self.namespace[name] = obj
        return self._names_by_id[id(obj)]

    def format_call(self, function: Any, *arguments: str) -> str:
        """Return a call of the library function `function`, which is bound to its own name for readability."""
        self.namespace[function.__name__] = function
        return f"{function.__name__}({', '.join(arguments)})"

    def make_variable(self, prefix: str) -> str:
        self._variable_count += 1
        return f"{prefix}{self._variable_count}"

    def define_function(self, source: str, name: str) -> Any:
        exec(compile(source, "<compiled step>", "exec"), self.namespace)
        return self.namespace.pop(name)  # avoids a reference cycle, which would keep the namespace alive
