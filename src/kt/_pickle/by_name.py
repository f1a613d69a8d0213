"""Whether a kernel is pickled as its name or as its parts. The choice is the one that its function would get.

| The kernel | pickle | cloudpickle |
|---|---|---|
| Is in a module that can be imported | its name | its name |
| Is in `__main__`, or in a module that is registered to go by value | its name | its parts |
| Was made from such a kernel, as by `replace_hints` | that name, and the parts that differ | as that kernel does |
| Has no name, as when a factory made it | its parts, of which the function is refused | its parts |
"""

from __future__ import annotations

import copyreg
import functools
import importlib
import sys
from collections.abc import Collection, Mapping
from types import FrameType
from typing import Any, NoReturn

from kt._core.errors import CallError


class Traveller:
    """An object that is made from a function, and that can be made again from its parts."""

    _pyfunc: Any  # a Python function
    _has_new_hints = False

    def _parts(self) -> dict[str, Any]:
        raise NotImplementedError

    def _assemble(self, parts: Mapping[str, Any]) -> None:
        """Initialise a blank object."""
        raise NotImplementedError

    def _luggage(self, parts: Mapping[str, Any]) -> object:
        """Return what must go with these parts, if functions among them go by value."""
        raise NotImplementedError

    def __copy__(self) -> Any:
        return self

    def __deepcopy__(self, memo: object) -> Any:
        return self

    def __reduce_ex__(self, protocol: object) -> str | tuple[Any, ...]:
        function, parts = self._pyfunc, self._parts()
        cloudpickle = cloudpickle_in(sys._getframe().f_back)
        by_value = cloudpickle and is_among(function.__module__, _registry_of(cloudpickle))
        named = None if by_value else find(function.__module__, function.__qualname__)
        if not (isinstance(named, Traveller) and named._pyfunc is function):
            luggage = self._luggage(parts) if cloudpickle else None
            parts["function"] = vars(function).get("__kt_recipe__", function)  # from `kt.load_cuda`
            # The object comes before its parts, since one of them may lead back to it.
            return copyreg.__newobj__, (type(self),), (luggage, parts)  # type: ignore[attr-defined]
        # The other process may not have run the line that gave the name to a kernel with new hints.
        is_original = named is self and not self._has_new_hints
        if is_original and not cloudpickle:
            return str(function.__qualname__)
        shared = named._parts()
        own = {name: part for name, part in parts.items() if name not in shared or shared[name] is not part}
        own |= {} if is_original else {"hints": parts["hints"]}
        luggage = self._luggage(own) if cloudpickle else None
        return _from_name, (luggage, function.__module__, function.__qualname__, type(self), own)

    def __setstate__(self, state: tuple[object, Mapping[str, Any]]) -> None:
        luggage, parts = state
        self._assemble(parts)
        self._has_new_hints = True
        if luggage is not None:  # a scheduler sends it on, with arguments that the kernel does not reach
            vars(self._pyfunc)["__kt_parcel__"] = luggage


class Refusal:
    """Makes whatever holds it fail to pickle, with this error."""

    def __init__(self, message: str, *, help: str) -> None:
        self._message, self._help = message, help

    def __reduce__(self) -> NoReturn:
        raise CallError(self._message, help=self._help)


def _from_name(luggage: object, module: str, name: str, kind: type[Traveller], own: Mapping[str, Any]) -> Traveller:
    named: Any = functools.reduce(getattr, name.split("."), importlib.import_module(module))
    if not isinstance(named, Traveller):
        raise CallError(f"`{module}.{name}` was a kernel when it was pickled, but here it is {named!r}")
    parts = named._parts()
    if not own or (type(named) is kind and own.keys() == {"hints"} and own["hints"] == parts["hints"]):
        return named
    made = kind.__new__(kind)
    made._assemble({**parts, **own})
    made._has_new_hints = True
    return made


def find(module: str, name: str) -> object:
    """Return what a dotted name stands for in a module that is imported, or None."""
    return functools.reduce(lambda owner, part: getattr(owner, part, None), name.split("."), sys.modules.get(module))


def cloudpickle_in(caller: FrameType | None) -> Any:
    """Return the copy of cloudpickle whose `dump` this frame runs, if any. A pickler tells an object nothing else."""
    name = caller.f_globals.get("__name__", "") if caller else ""
    return sys.modules.get(name.rpartition(".")[0]) if name.split(".")[-2:-1] == ["cloudpickle"] else None


def _registry_of(cloudpickle: object) -> set[str]:
    return {"__main__", *getattr(cloudpickle, "list_registry_pickle_by_value", tuple)()}


def modules_by_value() -> set[str]:
    """Return the modules and packages whose functions some copy of cloudpickle sends by value. Ray has its own."""
    copies = [module for name, module in sys.modules.copy().items() if name.endswith("cloudpickle")]
    return {"__main__"}.union(*map(_registry_of, copies))


def is_among(module: object, packages: Collection[str]) -> bool:
    return any(f"{module}.".startswith(f"{package}.") for package in packages)
