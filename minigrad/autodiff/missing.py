"""PyTorch's names that minigrad lacks, each with what to write instead."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, NoReturn, cast


def expand_names(table: Mapping[str, str]) -> dict[str, str]:
    """Return `table` with one entry for each of the space-separated names in its keys."""
    return {name: equivalent for names, equivalent in table.items() for name in names.split()}


_NO_GPU = 'it runs on the CPU only. Write x.to("cpu"), or leave the call out'
_SHARED = {
    "half float16 bfloat16 HalfTensor autocast amp": "use float32: x.float()",
    "complex complex64 complex128 cfloat cdouble real imag angle conj polar view_as_real": (
        "Tensors are real. Keep the real and imaginary parts in two Tensors"
    ),
    "as_strided stride storage data_ptr": "use x.unfold for windows, or index with an array",
    "scatter_reduce scatter_reduce_ index_reduce": (
        "use scatter_add for a sum, divided by a scatter_add of ones for a mean, or "
        "mg.where(mask, x, -mg.inf).amax(dim) for a maximum"
    ),
    "masked_scatter masked_scatter_ index_put index_put_ put_": "use mg.where or x.scatter",
    "cummax cummin logcumsumexp": "use mg.scan with mg.maximum, mg.minimum or mg.logaddexp",
    "mode": "use x.unique(return_counts=True), and the argmax of the counts",
    "histc histogram": "use np.histogram(x.numpy())",
    "nanmedian nanquantile": "use x[~x.isnan()].median() or .quantile(q)",
    "aminmax": "use x.amin() and x.amax()",
    "renorm renorm_": "use x * (maxnorm / x.norm(dim=i, keepdim=True)).clamp(max=1)",
    "ger": "use mg.outer",
    "addmv addr addbmm": "use + and @",
    "fmax fmin": "use mg.maximum or mg.minimum, after nan_to_num",
    "float_power": "use x.double() ** exponent",
    "msort": "use x.sort(dim=0).values",
    "hsplit vsplit dsplit": "use x.tensor_split(sections, dim)",
    "diagflat": "use mg.diag(x.flatten())",
    "cholesky cholesky_solve svd qr triangular_solve": "use the functions of mg.linalg",
    "isposinf isneginf": "use x == mg.inf or x == -mg.inf",
    "is_complex isreal": "Tensors are real",
    "unique_consecutive": "use x[mg.cat([mg.tensor([True]), x.diff() != 0])]",
    "split_with_sizes": "use x.split(sizes, dim)",
    "slice_scatter select_scatter diagonal_scatter": "use mg.cat, mg.where or x.index_copy",
    "matrix_exp": "use mg.linalg.eigh for a symmetric matrix, or declare an mg.Primitive",
    "cholesky_inverse lu lu_solve": "use mg.linalg.inv or mg.linalg.solve",
    "fix": "use x.trunc()",
    "polygamma": "use mg.special.polygamma(n, x)",
    "rot90": "use x.flip(1).transpose(0, 1)",
    "sinc": "use mg.where(x == 0, 1, mg.sin(mg.pi * x) / (mg.pi * x))",
    "heaviside": "use mg.where(x == 0, values, x > 0)",
    "copysign sgn signbit": "use x.sign(), or x < 0",
    "bitwise_and bitwise_or bitwise_xor bitwise_not": "use &, |, ^ and ~ on boolean Tensors",
}
TENSOR_EQUIVALENTS = expand_names(
    _SHARED
    | {
        "cuda pin_memory get_device is_cpu is_mps": _NO_GPU,
        "retain_grad register_hook": "use mg.autograd.grad(loss, x) for a computed Tensor",
        "detach_": "use x = x.detach()",
        "squeeze_ unsqueeze_ transpose_ t_ resize_ resize_as_ set_": (
            "a Tensor keeps its shape. Assign the result, as in x = x.unsqueeze(0)"
        ),
        "is_contiguous": "every operation accepts any memory layout, so leave the check out",
        "H mH adjoint": "Tensors are real, so use x.mT",
        "nbytes itemsize": "use x.element_size() and x.numel()",
        "log_normal_ cauchy_ geometric_": "transform mg.rand_like(x), and pass it to x.copy_",
        "share_memory_": "use threads, or send x.numpy() to the other process",
        "new": "use x.new_zeros(shape) or x.new_tensor(values)",
        "apply_ map_": "use operations on Tensors, or declare an mg.Elementwise",
        "to_sparse to_dense coalesce": "multiply a SciPy sparse matrix by a Tensor",
    }
)
MODULE_EQUIVALENTS = expand_names(
    _SHARED
    | {
        "compile": "use mg.jit(function). Trainer and minimize compile by default",
        "func": "use mg.grad, mg.vmap, mg.jacobian, mg.hessian and nn.functional_call",
        "set_default_dtype get_default_dtype set_default_tensor_type": (
            "constructors default to float64, and layers to float32. Pass dtype=, or call "
            "model.double()"
        ),
        "set_default_device get_default_device mps xpu": _NO_GPU,
        "set_num_threads get_num_threads": "set the environment variable NUMBA_NUM_THREADS",
        "set_printoptions": "use np.set_printoptions",
        "use_deterministic_algorithms": "results are always deterministic, so leave the call out",
        "seed initial_seed random get_rng_state set_rng_state": "use mg.manual_seed(seed)",
        "poisson": "use mg.tensor(np.random.default_rng().poisson(rate.numpy()))",
        "sparse_csr_tensor": "use mg.sparse_coo_tensor, or a SciPy sparse matrix",
        "fft stft": "multiply by the matrices of sines and cosines, or declare an mg.Primitive",
        "testing": "use np.testing on x.numpy()",
        "tril_indices triu_indices": "use np.tril_indices or np.triu_indices, which index Tensors",
        "cartesian_prod": "use mg.stack(mg.meshgrid(a, b), dim=-1).reshape(-1, 2)",
        "block_diag dstack": "use mg.cat or mg.stack",
        "isin": "use (x[..., None] == values).any(-1)",
        "conv1d conv2d dropout layer_norm cosine_similarity": "use it from nn.functional",
        "pairwise_distance pdist": "use mg.norm(a - b, dim=-1), or mg.cdist",
        "set_float32_matmul_precision": "products have full precision, so leave the call out",
        "newaxis": "use None",
        "hann_window hamming_window blackman_window": "use mg.tensor(np.hanning(n)), and so on",
        "result_type promote_types can_cast": "use NumPy's function of this name",
        "unravel_index combinations": "compute the indices with NumPy or itertools",
        "vander": "use x[:, None] ** mg.arange(n - 1, -1, -1)",
        "gradient": "use mg.diff for differences, or mg.autograd.grad for derivatives",
        "svd_lowrank pca_lowrank": "use mg.linalg.svd",
        "cond while_loop": "use mg.where and mg.scan",
        "scalar_tensor": "use mg.tensor(value)",
        "channels_last": "leave memory_format out",
    }
)
KEYWORD_EQUIVALENTS = expand_names(
    {
        "input other tensor": "pass that Tensor by position",
        "out": "assign the result, or write out.copy_(result)",
        "max_norm": "after each step, write w.data.mul_((max_norm / w.data.norm(dim=1, "
        "keepdim=True)).clamp(max=1)) for the weight w",
        "norm_type": "it only applies to max_norm, so leave it out",
        "scale_grad_by_freq": "divide the rows of weight.grad by the bincount of the indices",
        "sparse": "gradients are dense, so leave it out",
        "return_indices": "reshape the windows to an axis, and use x.max(dim=i)",
        "dtype": "cast the input with x.to(dtype)",
        "maximize": "negate the loss",
        "differentiable": "write the update with Tensor operations and nn.functional_call",
        "dampening": "multiply lr by 1 - dampening, which differs only in the first gradient",
        "alpha": "pass it as rho",
        "centered": "write the update with optim.rule",
        "lr_decay": "pass lr=mg.schedules.InverseTime(lr, steps=1 / lr_decay)",
        "initial_accumulator_value": 'set optimizer.state[p]["sum_of_squares"] to that value',
        "decoupled_weight_decay": "use AdamW",
    }
)
# These select one of PyTorch's implementations, and do not change the result.
IGNORED_KEYWORDS = frozenset(["foreach", "fused", "capturable", "memory_format"])
_OPERAND_KEYWORDS = frozenset(["input", "other", "tensor", "out"])


def check_keyword(function_name: str, keyword: str, value: object) -> None:
    """Raise TypeError with the equivalent, unless `value` switches PyTorch's `keyword` off."""
    is_off = value is None or (isinstance(value, int | float) and value == 0)
    if keyword in IGNORED_KEYWORDS or (is_off and keyword not in {*_OPERAND_KEYWORDS, "alpha"}):
        return
    raise TypeError(
        f"{function_name}() does not support {keyword}=: {KEYWORD_EQUIVALENTS[keyword]}."
    ) from None


def check_operand_keywords(function_name: str, kwargs: Mapping[str, Any]) -> None:
    """Raise TypeError with the equivalent if `kwargs` has PyTorch's name for an operand."""
    for keyword in _OPERAND_KEYWORDS.intersection(kwargs):
        check_keyword(function_name, keyword, kwargs[keyword])


def explain_type_error(error: TypeError, function_name: str, kwargs: Mapping[str, Any]) -> None:
    """Raise TypeError with the equivalent if `error` rejects PyTorch's name for an operand."""
    check_operand_keywords(
        function_name, {k: v for k, v in kwargs.items() if repr(k) in str(error)}
    )


def check_torch_keywords[F: Callable[..., Any]](function: F) -> F:
    """Apply `check_keyword` to PyTorch's keywords that `function` lacks, and drop those that
    pass."""
    parameters = inspect.signature(function).parameters
    keywords = IGNORED_KEYWORDS.union(KEYWORD_EQUIVALENTS).difference(parameters)
    name = function.__qualname__.removesuffix(".__init__").lstrip("_")

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if kwargs:
            for keyword in keywords.intersection(kwargs):
                check_keyword(name, keyword, kwargs.pop(keyword))
        return function(*args, **kwargs)

    return cast(F, call)


def define_missing_attribute(name: str) -> property:
    """Return a property of Tensor that raises AttributeError with the equivalent of `name`.

    A `__getattr__` would serve all the names, but it would slow down every property of the class.
    """

    def raise_error(self: object) -> NoReturn:
        raise AttributeError(f"minigrad has no Tensor.{name}: {TENSOR_EQUIVALENTS[name]}.")

    return property(raise_error)


def define_module_getattr(module_name: str, equivalents: Mapping[str, str]) -> Callable[[str], Any]:
    """Return the `__getattr__` of a module. It raises AttributeError with the name's entry in
    `equivalents`."""

    def raise_error(name: str) -> NoReturn:
        message = f"module {module_name!r} has no attribute {name!r}"
        if name in equivalents:
            message += f": {equivalents[name]}."
        raise AttributeError(message)

    return raise_error
