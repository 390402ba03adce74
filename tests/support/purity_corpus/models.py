"""Pure models of vectors and images, in the styles of public PyTorch and JAX programs."""

import abc
import contextlib
import dataclasses
import enum
import functools
import itertools
import math
import operator
from collections import OrderedDict, namedtuple
from types import SimpleNamespace
from typing import ClassVar

import numpy as np

import minigrad as mg
import minigrad.nn.functional as F
from minigrad import nn

from .registry import register_model

ACTIVATIONS = {"relu": F.relu, "gelu": F.gelu, "tanh": mg.tanh}
FREQUENCIES = (2.0 ** np.arange(3)).astype(np.float32)
EPS = 1e-6

Gaussian = namedtuple("Gaussian", ["mean", "log_variance"])


@dataclasses.dataclass
class MLPConfig:
    sizes: list[int] = dataclasses.field(default_factory=lambda: [4, 8, 8, 2])
    activation: str = "relu"
    dropout: float = 0.1


@register_model((4,), (2,))
class ConfiguredMLP(nn.Module):
    def __init__(self):
        super().__init__()
        self.config = MLPConfig()
        self.layers = nn.ModuleList(nn.Linear(*p) for p in itertools.pairwise(self.config.sizes))

    def forward(self, x):
        for i, layer in enumerate(self.layers):
            x = layer(x)
            if i < len(self.layers) - 1:
                x = ACTIVATIONS[self.config.activation](x)
                x = F.dropout(x, self.config.dropout, training=self.training)
        return x


@register_model((4,), (2,))
class SlicedModuleList(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList([nn.Linear(4, 8), nn.Linear(8, 8), nn.Linear(8, 2)])

    def forward(self, x):
        for layer in self.layers[:-1]:
            x = F.relu(layer(x))
        return self.layers[-1](x)


@register_model((4,), (2,))
class NumberedAttributes(nn.Module):
    def __init__(self, depth=2):
        super().__init__()
        self.depth = depth
        for i in range(depth):
            setattr(self, f"fc{i}", nn.Linear(4, 4))
            setattr(self, f"bn{i}", nn.BatchNorm1d(4))
        self.head = nn.Linear(4, 2)

    def forward(self, x):
        for i in range(self.depth):
            x = getattr(self, f"bn{i}")(getattr(self, "fc" + str(i))(x)).relu()
        return self.head(x)


@register_model((4,), (2,))
class DenseNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList([nn.Linear(4 * (i + 1), 4) for i in range(2)])
        self.head = nn.Linear(12, 2)

    def forward(self, x):
        features = [x]
        for layer in self.layers:
            features.append(F.relu(layer(mg.concatenate(features, axis=1))))
        return self.head(mg.concatenate(features, axis=1))


@register_model((8,), (8,))
class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.ModuleList([nn.Linear(8, 4), nn.Linear(4, 2)])
        self.up = nn.ModuleList([nn.Linear(4, 8), nn.Linear(2, 4)])

    def forward(self, x):
        skips = []
        for layer in self.down:
            skips.append(x)
            x = F.relu(layer(x))
        for layer in reversed(self.up):
            x = layer(x) + skips.pop()
        assert not skips
        return x


@register_model((4,), (4,))
class VariationalAutoencoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder, self.decoder = nn.Linear(4, 4), nn.Linear(2, 4)

    def encode(self, x) -> Gaussian:
        return Gaussian(*mg.split(self.encoder(x), 2, axis=-1))

    @staticmethod
    def reparameterize(posterior):
        noise = mg.randn(*posterior.mean.shape, dtype=posterior.mean.dtype)
        return posterior.mean + noise * mg.exp(0.5 * posterior.log_variance)

    def forward(self, x):
        posterior = self.encode(x)
        return self.decoder(self.reparameterize(posterior) if self.training else posterior.mean)


@register_model((4,), (2,))
class MixtureOfExperts(nn.Module):
    def __init__(self):
        super().__init__()
        self.experts = nn.ModuleList([nn.Linear(4, 2) for _ in range(3)])
        self.gate = nn.Linear(4, 3)

    def forward(self, x):
        weights = F.softmax(self.gate(x), dim=-1)
        outputs = mg.stack([expert(x) for expert in self.experts], axis=1)
        return mg.einsum("be,beo->bo", weights, outputs)


@register_model((2,), (1,))
class FourierFeatures(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(12, 1)

    def forward(self, x):
        features = [f(x * float(k) * np.pi) for k in FREQUENCIES for f in (np.sin, np.cos)]
        return self.head(np.concatenate(features, axis=-1))


class Sine(nn.Module):
    omega: ClassVar[float] = 3.0

    def forward(self, x):
        return mg.sin(self.omega * x)


@register_model((2,), (1,))
class Siren(nn.Sequential):
    def __init__(self):
        super().__init__(OrderedDict(first=nn.Linear(2, 8), sine=Sine(), last=nn.Linear(8, 1)))

    def forward(self, x):
        return super().forward(2 * x - 1)


class MaskedLinear(nn.Linear):
    def __init__(self, size):
        super().__init__(size, size)
        self.register_buffer("mask", np.tril(np.ones((size, size), np.float32), -1))

    def forward(self, x):
        return F.linear(x, self.weight * self.mask, self.bias)


@register_model((4,), (4,))
class MaskedAutoencoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(MaskedLinear(4), nn.ReLU(), MaskedLinear(4))

    def forward(self, x):
        return self.net(x)


@register_model((4,), (2,))
class LowRankAdapter(nn.Module):
    def __init__(self, rank=2, alpha=4):
        super().__init__()
        self.base = nn.Linear(4, 2).requires_grad_(False)
        self.a, self.b = (
            nn.Parameter(mg.randn(*s, dtype=np.float32)) for s in [(rank, 4), (2, rank)]
        )
        self.rank, self.alpha = rank, alpha

    @property
    def scaling(self):
        return self.alpha / self.rank

    def forward(self, x):
        result = self.base(x)
        result += (x @ self.a.T @ self.b.T) * self.scaling
        return result


class Merge(enum.Enum):
    SUM = enum.auto()
    PRODUCT = enum.auto()


@register_model((4,), (2,))
class Towers(nn.Module):
    def __init__(self):
        super().__init__()
        self.towers = {"wide": nn.Linear(4, 2), "deep": nn.Linear(4, 2)}
        self.merge = Merge.PRODUCT

    def forward(self, x):
        outputs = {name: tower(x) for name, tower in sorted(self.towers.items())}
        match self.merge:
            case Merge.SUM:
                return sum(outputs.values())
            case Merge.PRODUCT:
                return functools.reduce(operator.mul, outputs.values())
        raise ValueError(f"unknown merge {self.merge.name}")


def predict(params, inputs):
    *hidden, last = params
    for w, b in hidden:
        inputs = np.tanh(np.dot(inputs, w) + b)
    return np.dot(inputs, last[0]) + last[1]


@register_model((4,), (2,))
class ParameterList(nn.Module):
    def __init__(self):
        self.params = [
            (nn.Parameter(mg.randn(m, n, dtype="f") / m), nn.Parameter([0.0] * n))
            for m, n in [(4, 8), (8, 2)]
        ]

    def forward(self, x):
        return predict(self.params, x)


def compose(*functions):
    return lambda x: functools.reduce(lambda value, function: function(value), functions, x)


@register_model((4,), (2,))
class Combinators(nn.Module):
    def __init__(self):
        self.first, self.second = nn.Linear(4, 8), nn.Linear(8, 2)
        activation = functools.partial(F.leaky_relu, negative_slope=0.2)
        self.apply_layers = compose(self.first, activation, self.second)

    def forward(self, x):
        return self.apply_layers(x)


def take_runge_kutta_step(f, y, h):
    k1 = f(y)
    k2 = f(y + h / 2 * k1)
    return y + h * k2


@register_model((2,), (2,))
class NeuralODE(nn.Module):
    def __init__(self):
        super().__init__()
        self.field = nn.Linear(2, 2)

    def forward(self, y):
        for h in np.diff(np.linspace(0, 1, 3)).tolist():
            y = take_runge_kutta_step(lambda y: self.field(y).tanh(), y, h)
        return y


@register_model((2,), (2,))
class GradientField(nn.Module):
    def __init__(self):
        super().__init__()
        self.energy = nn.Sequential(nn.Linear(2, 8), nn.Tanh(), nn.Linear(8, 1, bias=False))

    def forward(self, x):
        return -mg.grad(lambda q: self.energy(q).sum())(x)


class Flow(nn.Module, abc.ABC):
    @abc.abstractmethod
    def transform(self, x): ...

    def forward(self, x):
        y, _ = self.transform(x)
        return y


@register_model((4,), (4,))
class AffineCoupling(Flow):
    def __init__(self):
        super().__init__()
        self.conditioner = nn.Linear(2, 4)
        self.permutation = np.array([2, 0, 3, 1])

    def transform(self, x):
        half = x.shape[-1] // 2
        a, b = x[..., :half], x[..., half:]
        shift, log_scale = mg.split(self.conditioner(a), 2, axis=1)
        y = mg.hstack([a, b * log_scale.tanh().exp() + shift])
        return y[:, self.permutation], log_scale.sum(dim=1)


@dataclasses.dataclass
class ModelOutput:
    value: mg.Tensor
    advantage: mg.Tensor | None = None


@register_model((4,), (3,))
class DuelingNetwork(nn.Module):
    def __init__(self):
        super().__init__()
        self.value, self.advantage = nn.Linear(4, 1), nn.Linear(4, 3)

    def forward(self, x):
        output = ModelOutput(self.value(x))
        output = dataclasses.replace(output, advantage=self.advantage(x))
        return output.value + output.advantage - output.advantage.mean(dim=1, keepdim=True)


def check_rank(rank):
    def decorate(method):
        @functools.wraps(method)
        def wrapper(self, x, *args, **kwargs):
            if not isinstance(x, mg.Tensor) or x.ndim != rank:
                raise ValueError(f"expected {rank} axes, got {x!r}")
            return method(self, x, *args, **kwargs)

        return wrapper

    return decorate


@register_model((4,), (1,))
class FactorizationMachine(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 1)
        self.factors = nn.Parameter(mg.randn(3, 2, dtype=np.float32))

    @check_rank(2)
    def forward(self, x):
        y = self.linear(x)
        for i, j in itertools.combinations(range(len(self.factors)), 2):
            y = y + (self.factors[i] @ self.factors[j]) * x[:, i : i + 1] * x[:, [j]]
        return y


@register_model((4,), (2,))
class StraightThroughQuantizer(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.args = nn.Linear(4, 2), SimpleNamespace(bits=4, freeze=False)

    def forward(self, x):
        with mg.no_grad():
            scale = self.linear.weight.abs().max() / (2 ** (self.args.bits - 1) - 1) + EPS
        with mg.no_grad() if self.args.freeze else contextlib.nullcontext():
            w = self.linear.weight / scale
            return F.linear(x, (w + (w.round() - w).detach()) * scale, self.linear.bias)


@register_model((1, 6, 6), (2,))
class LeNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1, self.fc1 = nn.Conv2d(1, 2, 3), nn.Linear(8, 2)
        self.dropout = nn.Dropout(0.25)

    def forward(self, x):
        x = F.max_pool2d(F.relu(self.conv1(x)), 2)
        x = x.view(-1, int(np.prod(x.shape[1:])))
        return F.log_softmax(self.fc1(self.dropout(x)), dim=1)


@register_model((2, 4, 4), (2,))
class SqueezeExcitationBlock(nn.Module):
    def __init__(self, downsample=None):
        super().__init__()
        self.conv, self.bn = nn.Conv2d(2, 2, 3, padding=1, bias=False), nn.BatchNorm2d(2)
        self.relu, self.pool = nn.ReLU(inplace=True), nn.AdaptiveAvgPool2d(1)
        self.excite, self.downsample = nn.Linear(2, 2), downsample

    def forward(self, x):
        identity = x if self.downsample is None else self.downsample(x)
        b, c, _, _ = x.shape
        out = self.bn(self.conv(x))
        out = out * self.excite(self.pool(out).view(b, c)).sigmoid().view(b, c, 1, 1)
        out += identity
        return self.pool(self.relu(out)).flatten(1)


@register_model((1, 4, 4), (2,))
class PatchMixer(nn.Module):
    def __init__(self):
        super().__init__()
        self.token_mixer, self.head = nn.Linear(4, 4), nn.Linear(4, 2)
        self.norm = nn.LayerNorm(4)

    def forward(self, images):
        n, c, h, w = images.shape
        p = math.isqrt(h)
        assert h % p == 0 and w % p == 0, f"the image size {h}x{w} is not a multiple of {p}"
        x = images.reshape(n, c, h // p, p, w // p, p).permute(0, 2, 4, 3, 5, 1)
        x = x.reshape(n, -1, math.prod((p, p, c)))
        x = x + F.gelu(self.token_mixer(self.norm(x).mT)).mT
        return self.head(x.mean(dim=1))
