"""Modules that hold other modules, or parameters.

A container stores each item in an attribute, so the item's index or key is its name in the state.
"""

from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from typing import Any, Self

from ..autodiff import Tensor, as_tensor
from .module import Module
from .parameter import Parameter


class _Container[T](Module):
    _item_type: type[Module | Parameter] = Module

    def _get_items(self) -> dict[str, Any]:
        return {name: x for name, x in vars(self).items() if isinstance(x, self._item_type)}

    def _convert_item(self, item: object) -> object:
        if self._item_type is Parameter and type(item) is Tensor:
            return Parameter(item)
        if not isinstance(item, self._item_type):
            example = "Modules like nn.ReLU()" if self._item_type is Module else "Parameters"
            raise TypeError(f"{type(self).__name__} holds {example}, not {item!r}")
        return item

    def _set_item(self, name: str, item: T) -> None:
        setattr(self, name, self._convert_item(item))

    def __len__(self) -> int:
        return len(self._get_items())


class _List[T](_Container[T]):
    def append(self, item: T) -> Self:
        next_indices = [int(name) + 1 for name in self._get_items() if name.isdigit()]
        self._set_item(str(max([len(self), *next_indices])), item)
        return self

    def extend(self, items: Iterable[T]) -> Self:
        for item in list(items):
            self.append(item)
        return self

    __iadd__ = extend

    def insert(self, index: int, item: T) -> Self:
        """Insert `item` before `index`, and renumber all items."""
        self._convert_item(item)
        items = list(self)
        items.insert(index, item)
        return self._replace_items(items)

    def pop(self, index: int = -1) -> T:
        """Remove and return the item at `index`, and renumber the others."""
        item = self[index]
        del self[index]
        return item

    def _replace_items(self, items: list[T]) -> Self:
        for name in self._get_items():
            delattr(self, name)
        return self.extend(items)

    def __iter__(self) -> Iterator[T]:
        item_type = self._item_type
        return iter([x for x in vars(self).values() if isinstance(x, item_type)])  # type: ignore[misc]

    def __getitem__(self, index: int | slice) -> Any:
        items = list(self._get_items().items())
        if not isinstance(index, slice):
            return items[index][1]
        list_types = Sequential, ModuleList, ParameterList
        sliced = next(list_type for list_type in list_types if isinstance(self, list_type))()
        for name, item in items[index]:
            sliced._set_item(name, item)
        return sliced

    def __setitem__(self, index: int, item: T) -> None:
        self._set_item(list(self._get_items())[index], item)

    def __delitem__(self, index: int | slice) -> None:
        items = list(self)
        del items[index]
        self._replace_items(items)


class _Dict[T](_Container[T]):
    def update(self, items: Mapping[str, T] | Iterable[tuple[str, T]]) -> None:
        for key, item in dict(items).items():
            self[key] = item

    def keys(self) -> KeysView[str]:
        return self._get_items().keys()

    def values(self) -> ValuesView[T]:
        return self._get_items().values()

    def items(self) -> ItemsView[str, T]:
        return self._get_items().items()

    def pop(self, key: str) -> T:
        item = self[key]
        delattr(self, key)
        return item

    def __iter__(self) -> Iterator[str]:
        return iter(self.keys())

    def __getitem__(self, key: str) -> T:
        return self._get_items()[key]

    def __setitem__(self, key: str, item: T) -> None:
        if not isinstance(key, str) or not key or "." in key or hasattr(type(self), key):
            raise KeyError(
                f"a key must be a non-empty string without a dot that is not an attribute of "
                f"{type(self).__name__}, not {key!r}"
            )
        self._set_item(key, item)

    def __delitem__(self, key: str) -> None:
        self.pop(key)


class ModuleList(_List[Module]):
    """A list of modules, named "0", "1", ... in `state_dict()`."""

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        self.extend(modules or ())


class ParameterList(_List[Parameter]):
    """A list of parameters, named "0", "1", ... A plain Tensor is copied into a Parameter."""

    _item_type = Parameter

    def __init__(self, values: Iterable[Parameter] | None = None) -> None:
        self.extend(values or ())


class ModuleDict(_Dict[Module]):
    """A dict of modules, named by their keys in `state_dict()`."""

    def __init__(self, modules: Mapping[str, Module] | Iterable[Any] | None = None) -> None:
        self.update(modules or ())


class ParameterDict(_Dict[Parameter]):
    """A dict of parameters, named by their keys in `state_dict()`."""

    _item_type = Parameter

    def __init__(self, parameters: Mapping[str, Parameter] | Iterable[Any] | None = None) -> None:
        self.update(parameters or ())


class Sequential(ModuleList):
    """Apply `modules` in order. Pass a single dict to name them by its keys."""

    def __init__(self, *modules: Any) -> None:
        if len(modules) == 1 and isinstance(modules[0], Mapping):
            for name, module in modules[0].items():
                self._set_item(name, module)
        else:
            super().__init__(modules)

    def forward(self, x: Any) -> Any:
        try:
            for layer in self:
                x = layer(x)
        except (ValueError, TypeError) as error:
            if isinstance(x, tuple):
                error.add_note("After a recurrent layer, put nn.LastOutput() or nn.AllOutputs().")
            raise
        return x


class Residual(Sequential):
    """A skip connection: x + modules(x). The modules must preserve the shape of x."""

    def forward(self, x: Any) -> Any:
        x = as_tensor(x)
        y = super().forward(x)
        if y.shape != x.shape:
            raise ValueError(f"Residual's layers must keep the shape {x.shape}, not {y.shape}")
        return y + as_tensor(x, y.dtype)
