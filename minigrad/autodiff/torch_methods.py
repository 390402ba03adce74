"""The methods of `Tensor` that only PyTorch has. Each is the function of that name in
`spellings`."""

import builtins
from collections.abc import Callable
from typing import Any

from .methods import Operators, define_spelled_method
from .missing import TENSOR_EQUIVALENTS, define_missing_attribute
lazy from . import spellings  # lazy: it is written in terms of Tensor


class _MethodByName:
    """A placeholder in a class body. Each name that it is assigned to becomes `define(name)`."""

    def __init__(self, define: Callable[[str], Any]) -> None:
        self.define = define

    def __set_name__(self, owner: type, name: str) -> None:
        setattr(owner, name, self.define(name))


def _define_in_place_method(name: str) -> Any:
    """Return the method `<function>_`, which writes the result of `<function>` into the Tensor."""

    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        result = getattr(self, name.removesuffix("_"))(*args, **kwargs)
        return spellings.write_result(self, result, name)

    method.__name__, method.__doc__ = name, f"The in-place form of `{name.removesuffix('_')}`."
    return method


def _define_cast_method(name: str) -> Any:
    def method(self: Any) -> Any:
        return self.astype(spellings.DTYPES[name], copy=False)

    method.__name__, method.__doc__ = name, "Cast to the dtype of this name, unless it has it."
    return method


_FUNCTION: Any = _MethodByName(define_spelled_method)
_IN_PLACE: Any = _MethodByName(_define_in_place_method)
_CAST: Any = _MethodByName(_define_cast_method)


class TorchMethods(Operators):
    """The base class of `Tensor` that adds PyTorch's interface to NumPy's."""

    __slots__ = ()

    # Elementwise
    add = sub = subtract = mul = multiply = div = divide = true_divide = pow = neg = _FUNCTION
    negative = reciprocal = rsqrt = floor_divide = remainder = fmod = absolute = _FUNCTION
    addcmul = addcdiv = lerp = hypot = maximum = minimum = clamp = clamp_min = clamp_max = _FUNCTION
    exp2 = log2 = log10 = logaddexp = logit = erf = sinh = cosh = deg2rad = rad2deg = _FUNCTION
    erfc = erfinv = lgamma = digamma = xlogy = _FUNCTION
    acos = asin = atan = atan2 = acosh = asinh = atanh = _FUNCTION
    arccos = arcsin = arctan2 = arccosh = arcsinh = arctanh = _FUNCTION
    floor = ceil = trunc = frac = nan_to_num = masked_fill = _FUNCTION
    eq = ne = lt = le = gt = ge = less = less_equal = greater = greater_equal = _FUNCTION
    not_equal = isclose = allclose = isnan = isinf = isfinite = _FUNCTION
    logical_and = logical_or = logical_xor = logical_not = _FUNCTION

    # Products and statistics
    matmul = mm = bmm = mv = addmm = baddbmm = outer = inner = kron = cross = dist = _FUNCTION
    inverse = pinverse = det = logdet = slogdet = matrix_power = _FUNCTION
    median = define_spelled_method("lower_median")
    amax = amin = nansum = nanmean = count_nonzero = diff = cov = corrcoef = _FUNCTION
    sort = argsort = topk = kthvalue = quantile = unique = bincount = _FUNCTION

    # Shapes and indexing
    numel = nelement = flatten = unflatten = unsqueeze = permute = t = movedim = _FUNCTION
    contiguous = swapdims = _FUNCTION
    moveaxis = view_as = reshape_as = expand = expand_as = broadcast_to = _FUNCTION
    repeat_interleave = tile = chunk = tensor_split = unbind = narrow = select = unfold = _FUNCTION
    flip = fliplr = flipud = roll = tril = triu = diag = diag_embed = _FUNCTION
    gather = take = take_along_dim = index_select = masked_select = nonzero = argwhere = _FUNCTION
    scatter = scatter_add = index_add = index_fill = index_copy = _FUNCTION
    view = _FUNCTION
    repeat = define_spelled_method("repeat_tensor")
    split = define_spelled_method("split_by_size")

    # Creation and conversion
    new_zeros = new_ones = new_empty = new_full = new_tensor = bernoulli = multinomial = _FUNCTION
    to = type = type_as = clone = is_floating_point = _FUNCTION
    float = double = long = int = short = char = byte = bool = _CAST
    bfloat16 = _define_cast_method("float")  # the narrowest floating dtype

    # Writes
    add_ = sub_ = mul_ = div_ = pow_ = neg_ = addcmul_ = addcdiv_ = lerp_ = addmm_ = _IN_PLACE
    abs_ = sign_ = sqrt_ = rsqrt_ = square_ = reciprocal_ = exp_ = log_ = log1p_ = _IN_PLACE
    sin_ = cos_ = tanh_ = sigmoid_ = relu_ = floor_ = ceil_ = round_ = nan_to_num_ = _IN_PLACE
    clamp_ = clip_ = clamp_min_ = clamp_max_ = tril_ = triu_ = masked_fill_ = _IN_PLACE
    scatter_ = scatter_add_ = index_add_ = index_fill_ = index_copy_ = _IN_PLACE
    erf_ = erfinv_ = remainder_ = fmod_ = trunc_ = cumsum_ = logical_not_ = _IN_PLACE
    eq_ = ne_ = lt_ = le_ = gt_ = ge_ = logical_and_ = logical_or_ = _IN_PLACE
    subtract_ = multiply_ = divide_ = true_divide_ = floor_divide_ = baddbmm_ = cumprod_ = _IN_PLACE
    expm1_ = exp2_ = log2_ = log10_ = logit_ = tan_ = sinh_ = cosh_ = frac_ = _IN_PLACE
    acos_ = asin_ = atan_ = atan2_ = acosh_ = asinh_ = atanh_ = logical_xor_ = _IN_PLACE
    copy_ = fill_ = zero_ = fill_diagonal_ = _FUNCTION
    normal_ = uniform_ = bernoulli_ = exponential_ = random_ = _FUNCTION

    is_cuda = is_sparse = False

    @property
    def device(self) -> Any:
        """The CPU, which holds every Tensor."""
        return spellings.CPU

    @property
    def is_leaf(self: Any) -> builtins.bool:
        """Whether this Tensor has no recorded operation."""
        return self.op is None

    @property
    def grad_fn(self: Any) -> Any:
        """The primitive that computed this Tensor, or None for a leaf."""
        return self.op

    def __reversed__(self: Any) -> Any:
        return spellings.flip(self, 0)

    def dim(self: Any) -> builtins.int:
        """Return the number of axes."""
        return self.array.ndim

    ndimension = dim

    def element_size(self: Any) -> builtins.int:
        """Return the size of one element in bytes."""
        return self.array.itemsize

    def cpu(self: Any) -> Any:
        """Return this Tensor, which is already on the CPU."""
        return self

    def equal(self: Any, other: Any) -> builtins.bool:
        """Return whether `other` has the same shape and the same values."""
        return self.shape == other.shape and builtins.bool((self == other).all())

    def where(self: Any, condition: Any, other: Any) -> Any:
        """Return this Tensor where `condition` is true, and `other` elsewhere."""
        return spellings.where(condition, self, other)


for _name in TENSOR_EQUIVALENTS.keys() - vars(TorchMethods).keys():
    setattr(TorchMethods, _name, define_missing_attribute(_name))
