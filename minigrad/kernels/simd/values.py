"""Scalar and vector registers that implement NumPy's array protocols.

Arithmetic on a `SimdValue` appends an LLVM instruction to the kernel under construction. So a
formula such as `lambda x: np.maximum(x, 0)` has two uses: on arrays it is the eager operation, and
on SimdValues it emits the vectorised kernel.

As in NumPy, a scalar operand takes the dtype of a floating-point vector operand. The 1 in an
optimizer's `1 - rho` therefore does not promote a float32 loop to float64.
"""

import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike

BOOL, INT32, INT64 = np.dtype(bool), np.dtype(np.int32), np.dtype(np.int64)
FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
LLVM_INT32 = ir.IntType(32)

# NumPy's type stubs declare that its functions return ndarray, even for a SimdValue argument.
type Operand = SimdValue | np.ndarray | float
type Index = SimdValue | np.ndarray | int
type SimdFunction = Callable[..., SimdValue]


class CodegenError(TypeError):
    """A formula uses an operation that cannot be compiled."""


class _CodegenContext(threading.local):
    builder: ir.IRBuilder  # positioned at the end of the kernel under construction
    float_dtype: np.dtype  # of a floating-point vector that has no floating-point vector operand
    resolve_branch: Callable[[SimdValue], bool] | None = None  # set by `predicate_branches`


codegen_context = _CodegenContext()

# The implementation of each NumPy function, by name. `functions` adds the transcendental ones.
NUMPY_FUNCTIONS: dict[str, SimdFunction] = {}


class SimdValue(NDArrayOperatorsMixin):
    """An immutable scalar (`lane_count` is 0) or vector. A vector of dtype bool is a mask."""

    def __init__(self, register: ir.Value, dtype: np.dtype) -> None:
        self.register, self.dtype = register, dtype
        self.lane_count: int = getattr(register.type, "count", 0)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> SimdValue:
        kwargs.pop("out", None)  # `x += y` rebinds x, as it does for a Python number
        if method != "__call__" or kwargs:
            raise CodegenError(f"np.{ufunc.__name__}.{method} is not elementwise")
        return self.__array_function__(ufunc, (), inputs, {})

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> SimdValue:
        if function.__name__ not in NUMPY_FUNCTIONS:
            raise CodegenError(f"np.{function.__name__} cannot be compiled elementwise")
        return NUMPY_FUNCTIONS[function.__name__](*args, **kwargs)

    def __bool__(self) -> bool:
        if codegen_context.resolve_branch is None:
            raise CodegenError("a compiled formula cannot branch on a value; use np.where")
        return codegen_context.resolve_branch(self.astype(BOOL))

    def __float__(self) -> float:
        raise CodegenError("a compiled formula cannot call float(); use NumPy's functions")

    def astype(self, dtype: DTypeLike) -> SimdValue:
        """Convert each lane to `dtype`."""
        source, target, builder = self.dtype, np.dtype(dtype), codegen_context.builder
        if source == target:
            return self
        if target == BOOL:
            return self != 0
        if source.kind == "f":
            resize = builder.fpext if target.itemsize > source.itemsize else builder.fptrunc
            convert = {"f": resize, "i": builder.fptosi, "u": builder.fptoui}[target.kind]
        elif target.kind == "f":
            convert = builder.sitofp if source.kind == "i" else builder.uitofp
        elif source != BOOL and target.itemsize <= source.itemsize:
            convert = builder.trunc
        else:
            convert = builder.sext if source.kind == "i" else builder.zext
        return SimdValue(convert(self.register, get_llvm_type(target, self.lane_count)), target)

    def view(self, dtype: np.dtype) -> SimdValue:
        """Reinterpret the bits as `dtype`, which must have the same item size."""
        llvm_type = get_llvm_type(dtype := np.dtype(dtype), self.lane_count)
        return SimdValue(codegen_context.builder.bitcast(self.register, llvm_type), dtype)

    def shuffle(self, other: SimdValue, indices: Sequence[int]) -> SimdValue:
        """Return the lanes at `indices` of the concatenation of this vector and `other`."""
        mask = ir.Constant(ir.VectorType(LLVM_INT32, len(indices)), list(indices))
        register = codegen_context.builder.shuffle_vector(self.register, other.register, mask)
        return SimdValue(register, self.dtype)

    def extract_lane(self, index: int) -> SimdValue:
        register = codegen_context.builder.extract_element(self.register, LLVM_INT32(index))
        return SimdValue(register, self.dtype)

    def any(self) -> SimdValue:
        """Return a scalar that is true if any lane of this mask is set."""
        bits = codegen_context.builder.bitcast(self.register, ir.IntType(self.lane_count))
        return SimdValue(codegen_context.builder.icmp_unsigned("!=", bits, bits.type(0)), BOOL)

    def reduce_lanes(self, combine: SimdFunction) -> SimdValue:
        """Reduce the lanes to a scalar, by a tree of the binary function `combine`."""
        return combine(*self.split_halves()).reduce_lanes(combine) if self.lane_count else self

    def split_halves(self) -> tuple[SimdValue, SimdValue]:
        """Return the low and high halves. The halves of a two-lane vector are scalars."""
        if (half := self.lane_count // 2) == 1:
            return self.extract_lane(0), self.extract_lane(1)
        return self.shuffle(self, range(half)), self.shuffle(self, range(half, 2 * half))


def get_llvm_type(dtype: np.dtype, lane_count: int = 0) -> ir.Type:
    if dtype.kind == "f":
        element = ir.FloatType() if dtype.itemsize == 4 else ir.DoubleType()
    else:
        element = ir.IntType(1 if dtype == BOOL else 8 * dtype.itemsize)
    return ir.VectorType(element, lane_count) if lane_count else element


def get_type_suffix(dtype: np.dtype, lane_count: int) -> str:
    """Return the suffix of an LLVM intrinsic's name for this type, such as "v8f32"."""
    element = f"{'f' if dtype.kind == 'f' else 'i'}{8 * dtype.itemsize}"
    return f"v{lane_count}{element}" if lane_count else element


def as_simd(x: Operand, dtype: np.dtype = INT64, lane_count: int = 0) -> SimdValue:
    """Convert a number or a SimdValue to `dtype`, and broadcast it to `lane_count` lanes."""
    if not isinstance(x, SimdValue):
        if np.ndim(x):
            raise CodegenError(f"a compiled formula cannot use an array (of shape {np.shape(x)})")
        number = float(dtype.type(x)) if dtype.kind == "f" else int(x)
        x = SimdValue(ir.Constant(get_llvm_type(dtype), number), dtype)
    x = x.astype(dtype)
    if x.lane_count == lane_count:
        return x
    undefined = ir.Constant(get_llvm_type(dtype, lane_count), ir.Undefined)
    register = codegen_context.builder.insert_element(undefined, x.register, LLVM_INT32(0))
    vector = SimdValue(register, dtype)
    return vector.shuffle(vector, [0] * lane_count)


def promote_operands(
    *operands: Operand, lane_count: int = 0, to_float: bool = False
) -> list[SimdValue]:
    """Convert `operands` to a common dtype and at least `lane_count` lanes.

    If `to_float` is true, the common dtype is a floating-point one.
    """
    values = [x for x in operands if isinstance(x, SimdValue)]
    lane_count = max([lane_count, *[x.lane_count for x in values]])
    widest_dtypes = [x.dtype for x in values if x.lane_count == lane_count]
    if float_dtypes := [dtype for dtype in widest_dtypes if dtype.kind == "f"]:
        dtype = np.result_type(*float_dtypes)
    elif to_float or any(np.result_type(getattr(x, "dtype", x)).kind == "f" for x in operands):
        dtype = codegen_context.float_dtype if lane_count else FLOAT64
    else:
        constants = [x for x in operands if not isinstance(x, SimdValue)]
        dtype = np.result_type(*widest_dtypes, *constants or [False])
    return [as_simd(x, dtype, lane_count) for x in operands]


def emit_call(name: str, return_type: ir.Type, *arguments: ir.Value) -> ir.Value:
    """Call the LLVM intrinsic or C library function `name`."""
    builder = codegen_context.builder
    if name not in builder.module.globals:
        ir.Function(builder.module, ir.FunctionType(return_type, [x.type for x in arguments]), name)
    return builder.call(builder.module.globals[name], arguments)


def wrap_intrinsic(name: str) -> SimdFunction:
    """Return a function that applies the floating-point intrinsic `llvm.{name}`."""

    def apply(*operands: Operand) -> SimdValue:
        first, *_ = values = promote_operands(*operands, to_float=True)
        symbol = f"llvm.{name}.{get_type_suffix(first.dtype, first.lane_count)}"
        register = emit_call(symbol, first.register.type, *[x.register for x in values])
        return SimdValue(register, first.dtype)

    return apply


def _make_binary_op(
    floating: str | None, signed: str, unsigned: str | None = None, boolean: str | None = None
) -> SimdFunction:
    """Each argument names the IRBuilder method for one `dtype.kind`."""
    instructions = {"f": floating, "i": signed, "u": unsigned or signed, "b": boolean}

    def apply(a: Operand, b: Operand) -> SimdValue:
        a, b = promote_operands(a, b)
        if (instruction := instructions[a.dtype.kind]) is None:
            raise CodegenError(f"the operation {signed!r} is not defined for dtype {a.dtype}")
        # `contract` permits fused multiply-adds. NaN and infinity keep their IEEE semantics.
        options = {"flags": ["contract"]} if a.dtype.kind == "f" else {}
        emit = getattr(codegen_context.builder, instruction)
        return SimdValue(emit(a.register, b.register, **options), a.dtype)

    return apply


def _make_comparison(symbol: str) -> SimdFunction:
    instructions = {"f": "fcmp_unordered" if symbol == "!=" else "fcmp_ordered", "i": "icmp_signed"}

    def apply(a: Operand, b: Operand) -> SimdValue:
        a, b = promote_operands(a, b)
        emit = getattr(codegen_context.builder, instructions.get(a.dtype.kind, "icmp_unsigned"))
        return SimdValue(emit(symbol, a.register, b.register), BOOL)

    return apply


def _select(condition: Operand, a: Operand, b: Operand) -> SimdValue:
    a, b = promote_operands(a, b, lane_count=getattr(condition, "lane_count", 0))
    mask = as_simd(condition, BOOL, a.lane_count)
    return SimdValue(codegen_context.builder.select(mask.register, a.register, b.register), a.dtype)


def _divide(a: Operand, b: Operand) -> SimdValue:
    if isinstance(a, SimdValue) and a.lane_count and isinstance(b, SimdValue) and not b.lane_count:
        return a * (1 / b)  # a scalar divisor is loop-invariant, so LLVM hoists its reciprocal
    return _make_binary_op("fdiv", "")(*promote_operands(a, b, to_float=True))


def _make_extremum(compare: np.ufunc) -> SimdFunction:
    def apply(a: Operand, b: Operand) -> SimdValue:
        a, b = promote_operands(a, b)
        return _select(compare(a, b) | (a != a), a, b)  # NaN propagates, as in NumPy

    return apply


def _make_logical_op(bitwise: np.ufunc) -> SimdFunction:
    return lambda a, b: bitwise(*[x.astype(BOOL) for x in promote_operands(a, b)])


NUMPY_FUNCTIONS.update(
    add=_make_binary_op("fadd", "add", boolean="or_"),
    subtract=_make_binary_op("fsub", "sub"),
    multiply=_make_binary_op("fmul", "mul", boolean="and_"),
    divide=_divide,
    bitwise_and=_make_binary_op(None, "and_", boolean="and_"),
    bitwise_or=_make_binary_op(None, "or_", boolean="or_"),
    bitwise_xor=_make_binary_op(None, "xor", boolean="xor"),
    left_shift=_make_binary_op(None, "shl"),
    right_shift=_make_binary_op(None, "ashr", "lshr"),
    logical_and=_make_logical_op(np.bitwise_and),
    logical_or=_make_logical_op(np.bitwise_or),
    logical_xor=_make_logical_op(np.bitwise_xor),
    logical_not=lambda x: x.astype(BOOL) ^ True,
    invert=lambda x: x ^ (True if x.dtype == BOOL else -1),
    less=_make_comparison("<"),
    less_equal=_make_comparison("<="),
    greater=_make_comparison(">"),
    greater_equal=_make_comparison(">="),
    equal=_make_comparison("=="),
    not_equal=_make_comparison("!="),
    where=_select,
    maximum=_make_extremum(np.greater),
    minimum=_make_extremum(np.less),
    clip=lambda x, low, high: np.minimum(np.maximum(x, low), high),
    positive=lambda x: x,
    negative=lambda x: x * -1,
    square=lambda x: x * x,
    reciprocal=lambda x: 1 / x,
    absolute=lambda x: np.fabs(x) if x.dtype.kind == "f" else _select(x < 0, -x, x),
    sign=lambda x: _select(x > 0, 1, _select(x < 0, as_simd(-1, x.dtype, x.lane_count), x)),
    isnan=lambda x: x != x,
    isfinite=lambda x: abs(x) < np.inf,
)
for _name in ("fabs", "sqrt", "floor", "ceil", "trunc", "rint", "copysign"):
    NUMPY_FUNCTIONS[_name] = wrap_intrinsic(_name)
