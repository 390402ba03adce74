"""`Module`: a function of Tensors that owns parameters."""

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, Self, cast

import numpy as np

from ..autodiff import ops, spellings
from ..autodiff.context import context
from ..autodiff.ops.sparse import is_sparse
from ..autodiff.tensor import Tensor
from . import init
from .equivalents import MODULE_EQUIVALENTS, define_missing_method
from .parameter import Buffer, Parameter


class IncompatibleKeys(NamedTuple):
    """The names that `load_state_dict` found only in the model, and only in the state."""

    missing_keys: list[str]
    unexpected_keys: list[str]


class MemberList[T](list[T]):
    """A list that also supports `next`, as in PyTorch's idiom `next(model.parameters())`."""

    _next_index = 0

    def __next__(self) -> T:
        if self._next_index >= len(self):
            raise StopIteration
        self._next_index += 1
        return self[self._next_index - 1]


class Module:
    """The base class of layers and models.

    A subclass stores Parameters and Modules in attributes, directly or in lists, tuples or dicts,
    and implements `forward`.
    """

    training = True
    _unsaved_buffers: frozenset[str] = frozenset()  # the names that `state_dict` omits

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        self = super().__new__(cls)  # not `__init__`, which a subclass need not call
        vars(self)["training"] = True  # so that a change of mode and back changes nothing
        return self

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no forward method")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.forward(*args, **kwargs)

    def __setattr__(self, name: str, value: Any) -> None:
        # An assignment must not remove a Tensor from `parameters()` or from `state_dict()`.
        old = vars(self).get(name)
        if isinstance(old, Parameter) and not isinstance(value, Parameter | Module | None):
            raise TypeError(
                f"{name} is a Parameter. Assign an nn.Parameter, or write into this one: "
                f"`with mg.no_grad(): module.{name}[...] = values`."
            )
        if isinstance(old, Buffer) and not isinstance(value, Buffer | Parameter | None):
            value = Buffer(value, dtype=old.dtype)
        super().__setattr__(name, value)

    def register_buffer(self, name: str, values: Any, persistent: bool = True) -> None:
        """Store a copy of `values` in the attribute `name`, as a `Buffer`.

        Args:
            name: The name of the attribute.
            values: An array, a Tensor or None. A SciPy sparse matrix is stored as it is, and is
                not saved.
            persistent: Whether `state_dict` includes the buffer.
        """
        setattr(self, name, values if values is None or is_sparse(values) else Buffer(values))
        if persistent == (name in self._unsaved_buffers):
            self._unsaved_buffers ^= {name}

    def register_parameter(self, name: str, parameter: Parameter | None) -> None:
        """Store `parameter` in the attribute `name`."""
        if not isinstance(parameter, Parameter | None):
            raise TypeError(
                f"{name} must be an nn.Parameter or None, not {type(parameter).__name__}"
            )
        setattr(self, name, parameter)

    def add_module(self, name: str, module: Module | None) -> None:
        """Store `module` in the attribute `name`."""
        if not isinstance(module, Module | None):
            raise TypeError(f"{name} must be an nn.Module or None, not {module!r}")
        setattr(self, name, module)

    # Traversal

    def _iterate_members(self, member_type: type) -> Iterator[tuple[str, Any]]:
        """Yield (name, value) for each `member_type` in the attributes and their containers."""

        def find_members(name: str, value: Any) -> Iterator[tuple[str, Any]]:
            if isinstance(value, member_type):
                yield name, value
            elif isinstance(value, list | tuple | dict):
                for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                    yield from find_members(f"{name}.{key}", item)

        for name, value in vars(self).items():
            yield from find_members(name, value)

    def _iterate_modules(
        self, prefix: str = "", ancestor_ids: tuple[int, ...] = ()
    ) -> Iterator[tuple[str, Module]]:
        """Yield (name prefix, module) for every path to every module, in preorder."""
        yield prefix, self
        for name, child in self._iterate_members(Module):
            if id(child) not in (path := (*ancestor_ids, id(self))):  # skip reference cycles
                yield from child._iterate_modules(f"{prefix}{name}.", path)

    def _iterate_tensors(self, *member_types: type) -> Iterator[tuple[str, Any]]:
        for prefix, module in self._iterate_modules():
            for member_type in member_types:
                for name, value in module._iterate_members(member_type):
                    yield prefix + name, value

    def _get_state_tensors(self) -> dict[str, Tensor]:
        unsaved = {p + name for p, m in self._iterate_modules() for name in m._unsaved_buffers}
        return {n: x for n, x in self._iterate_tensors(Parameter, Buffer) if n not in unsaved}

    def named_children(self) -> MemberList[tuple[str, Module]]:
        return _deduplicate_values(self._iterate_members(Module))

    def named_modules(self) -> MemberList[tuple[str, Module]]:
        return _deduplicate_values((prefix[:-1], m) for prefix, m in self._iterate_modules())

    def named_parameters(self, *, recurse: bool = True) -> MemberList[tuple[str, Parameter]]:
        """Return (name, parameter) pairs, with those of the submodules if `recurse` is true. A
        shared parameter appears once."""
        iterate = self._iterate_tensors if recurse else self._iterate_members
        return _deduplicate_values(iterate(Parameter))

    def named_buffers(self, *, recurse: bool = True) -> MemberList[tuple[str, Buffer]]:
        iterate = self._iterate_tensors if recurse else self._iterate_members
        return _deduplicate_values(iterate(Buffer))

    def children(self) -> MemberList[Module]:
        return MemberList([child for _, child in self.named_children()])

    def modules(self) -> MemberList[Module]:
        return MemberList([module for _, module in self.named_modules()])

    def parameters(self, recurse: bool = True) -> MemberList[Parameter]:
        return MemberList([p for _, p in self.named_parameters(recurse=recurse)])

    def buffers(self, recurse: bool = True) -> MemberList[Buffer]:
        return MemberList([b for _, b in self.named_buffers(recurse=recurse)])

    def get_submodule(self, name: str) -> Module:
        """Return the module at a dotted `name`, or raise AttributeError."""
        return _find_member(name, [(prefix[:-1], m) for prefix, m in self._iterate_modules()])

    def get_parameter(self, name: str) -> Parameter:
        """Return the parameter at a dotted `name`, or raise AttributeError."""
        return _find_member(name, self._iterate_tensors(Parameter))

    # Mutation

    def train(self, mode: bool = True) -> Self:
        """Set `training`, which enables dropout and batch statistics, to `mode` recursively."""
        for module in self.modules():
            module.training = mode
        return self

    def eval(self) -> Self:
        """Disable dropout and batch statistics recursively, and return this module."""
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Set `requires_grad` on every parameter; False freezes them."""
        for p in self.parameters():
            p.requires_grad = requires_grad
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Set every parameter's `.grad` to None, or else to zeros."""
        for p in self.parameters():
            p.grad = None if set_to_none or p.grad is None else ops.zeros_like(p.grad)

    def apply(self, function: Callable[[Module], object]) -> Self:
        """Call `function` on every submodule, and then on this module."""
        for child in self.children():
            child.apply(function)
        function(self)
        return self

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """Cast the parameters and floating buffers in place, and return this module.

        The arguments are those of `Tensor.to`: a dtype, a device, or both.

        Raises:
            TypeError: The dtype is neither float32 nor float64.
            ValueError: The device is not the CPU.
        """
        if (dtype := spellings.parse_conversion(*args, **kwargs)) is None:
            return self
        if np.dtype(dtype) not in (np.float32, np.float64):
            raise TypeError(f"dtype must be float32 or float64, not {np.dtype(dtype)}")
        for module in self.modules():
            module._cast_tensors(np.dtype(dtype))
        return self

    def float(self) -> Self:
        return self.to(np.float32)

    def double(self) -> Self:
        return self.to(np.float64)

    def cpu(self) -> Self:
        return self

    def _cast_tensors(self, dtype: np.dtype) -> None:
        for _, x in [*self._iterate_members(Parameter), *self._iterate_members(Buffer)]:
            if x.dtype.kind == "f" and x.dtype != dtype:
                x.array = x.array.astype(dtype)
                x.grad = None if x.grad is None else x.grad.astype(dtype)
                x.increment_version()

    # Serialization

    def state_dict(self) -> dict[str, np.ndarray]:
        """Return copies of the parameters and buffers, under PyTorch's names."""
        copy = Tensor.numpy if context.refuse is None else _copy_in_trace
        return {name: copy(x) for name, x in self._get_state_tensors().items()}

    def load_state_dict(self, state: Mapping[str, Any], strict: bool = True) -> IncompatibleKeys:
        """Copy `state` into the parameters and buffers. If it raises, nothing is modified.

        Args:
            state: arrays or Tensors by name, as `state_dict` returns them.
            strict: whether a missing or unexpected name is an error.

        Returns:
            The missing and the unexpected names.

        Raises:
            ValueError: a shape differs; with `strict`, a name is missing or unexpected; or a
                `Standardize` was built from the saved table with its columns in another order.
        """
        targets = self._get_state_tensors()
        values = {name: _convert_state(state[name]) for name in targets if name in state}
        arrays = {name: x.array for name, x in values.items()}
        mismatches = [
            f"{name} has shape {array.shape}, but the model's has {targets[name].shape}"
            for name, array in arrays.items()
            if array.shape != targets[name].shape
        ]
        missing = [name for name in targets if name not in state]
        unexpected = [name for name in state if name not in targets]
        if strict:
            mismatches += [f"{name} {targets[name].shape} is missing" for name in missing]
            mismatches += [f"{name} is not in the model" for name in unexpected]
        if mismatches:
            raise ValueError("the state does not fit the model:\n  " + "\n  ".join(mismatches))
        for prefix, module in self._iterate_modules():
            module._check_state(arrays, prefix)
        for name, x in values.items():
            targets[name].detach()[...] = x
        return IncompatibleKeys(missing, unexpected)

    def _check_state(self, state: Mapping[str, np.ndarray], prefix: str) -> None:
        """Raise ValueError if the entries of `state` under `prefix` do not suit this layer."""

    # Formatting

    def extra_repr(self) -> str:
        """Return the arguments that `repr` shows: by default, the public scalars and tuples."""
        printable = bool | int | float | str | tuple
        return ", ".join(
            f"{name}={value!r}"
            for name, value in vars(self).items()
            if isinstance(value, printable) and name != "training" and not name.startswith("_")
        )

    def __repr__(self) -> str:
        count = sum(p.size for p in self.parameters())
        comment = f"  # {count:,} parameter{'s' * (count != 1)}" if count else ""
        lines = [
            f"({name}): {child!r}"
            for name, child in self._iterate_members(Module)
            if all(module is not self for module in child.modules())
        ]
        if not lines:
            return f"{type(self).__name__}({self.extra_repr()}){comment}"
        body = "\n".join(filter(None, [self.extra_repr(), *lines])).replace("\n", "\n  ")
        return f"{type(self).__name__}(\n  {body}\n){comment}"


for _name, _equivalent in MODULE_EQUIVALENTS.items():
    setattr(Module, _name, define_missing_method(_name, _equivalent))


def accept_factory_arguments[F: Callable[..., None]](initialize: F) -> F:
    """Add PyTorch's keyword arguments `device` and `dtype` to the `__init__` of a layer."""

    @functools.wraps(initialize)
    def initialize_and_cast(
        self: Module, *args: Any, device: object = None, dtype: Any = None, **kwargs: Any
    ) -> None:
        initialize(self, *args, **kwargs)
        self.to(device=device, dtype=dtype)

    return cast(F, initialize_and_cast)


def _copy_in_trace(x: Tensor) -> Any:
    """Within a compiled function a state holds Tensors, since its values are not known."""
    return x.detach().copy()


def _convert_state(value: Any) -> Tensor:
    return _copy_in_trace(value) if isinstance(value, Tensor) else Buffer(value)


def _deduplicate_values(pairs: Iterable[tuple[str, Any]]) -> MemberList[tuple[str, Any]]:
    first: dict[int, tuple[str, Any]] = {}
    for name, value in pairs:
        first.setdefault(id(value), (name, value))
    return MemberList(first.values())


def _find_member(name: str, pairs: Iterable[tuple[str, Any]]) -> Any:
    if name not in (members := dict(pairs)):
        raise AttributeError(f"name={name!r} is not one of {list(members)}")
    return members[name]


def reset_uniform(module: Module, fan_in: int) -> None:
    """Sample all parameters of `module` uniformly from ±1/√`fan_in`, as PyTorch's layers do."""
    bound = 1 / math.sqrt(fan_in)
    for p in module.parameters():
        init.uniform_(p, -bound, bound)
