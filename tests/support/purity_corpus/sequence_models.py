"""Pure models of sequences, sets and graphs, in the styles of public PyTorch and JAX programs."""

import dataclasses
import functools
import itertools
import math
import typing
from collections import defaultdict, deque

import numpy as np

import minigrad as mg
import minigrad.nn.functional as F
from minigrad import nn

from .registry import register_model


@dataclasses.dataclass(frozen=True)
class GPTConfig:
    block_size: int = 4
    vocab_size: int = 7
    n_head: int = 2
    n_embd: int = 8
    dropout: float = 0.1

    @property
    def head_size(self):
        return self.n_embd // self.n_head


class CausalSelfAttention(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.config, size = config, config.block_size
        self.c_attn = nn.Linear(config.n_embd, 3 * config.n_embd)
        self.dropout = nn.Dropout(config.dropout)
        self.register_buffer("bias", np.tril(np.ones((size, size))).reshape(1, 1, size, size))

    def forward(self, x):
        B, T, C = x.shape
        q, k, v = (
            part.view(B, T, self.config.n_head, self.config.head_size).swapaxes(1, 2)
            for part in mg.split(self.c_attn(x), 3, axis=2)
        )
        att = (q @ k.swapaxes(-2, -1)) * (1.0 / math.sqrt(k.shape[-1]))
        att = mg.where(self.bias[:, :, :T, :T] == 0, float("-inf"), att)
        return (self.dropout(F.softmax(att, dim=-1)) @ v).swapaxes(1, 2).reshape(B, T, C)


@register_model((4,), (7,), vocabulary_size=7)
class GPT(nn.Module):
    def __init__(self):
        super().__init__()
        self.config = config = GPTConfig()
        self.transformer = {
            "wte": nn.Embedding(config.vocab_size, config.n_embd),
            "wpe": nn.Embedding(config.block_size, config.n_embd),
            "h": nn.ModuleList([CausalSelfAttention(config)]),
            "ln_f": nn.LayerNorm(config.n_embd),
        }

    def forward(self, idx, targets=None):
        _, t = idx.shape
        assert t <= self.config.block_size, f"cannot forward a sequence of length {t}"
        x = self.transformer["wte"](idx) + self.transformer["wpe"](np.arange(t))
        for block in self.transformer["h"]:
            x = x + block(x)
        return self.transformer["ln_f"](x)[:, -1, :] @ self.transformer["wte"].weight.T


def compute_positional_encoding(length, width):
    table = np.zeros((length, width), dtype=np.float32)
    angles = np.arange(length)[:, None] * np.exp(np.arange(0, width, 2) * -(math.log(1e4) / width))
    table[:, 0::2] = np.sin(angles)
    table[:, 1::2] = np.cos(angles)
    return table


@register_model((3, 4), (2,))
class SinusoidalEncoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(4, 2)

    def forward(self, x):
        return self.head(mg.tanh(x + compute_positional_encoding(*x.shape[1:]))).mean(1)


@functools.lru_cache(maxsize=8)
def get_rotary_tables(length, width):
    angles = np.outer(np.arange(length), 1e4 ** (-np.arange(0, width, 2) / width))
    return np.cos(angles).astype(np.float32), np.sin(angles).astype(np.float32)


@register_model((3, 4), (4,))
class RotaryEmbedding(nn.Module):
    def __init__(self):
        super().__init__()
        self.query = nn.Linear(4, 4)

    def forward(self, x):
        cos, sin = get_rotary_tables(x.shape[1], x.shape[2])
        q = self.query(x)
        even, odd = q[..., ::2], q[..., 1::2]
        return mg.concatenate((even * cos - odd * sin, even * sin + odd * cos), axis=-1).sum(1)


class RMSNorm(nn.Module):
    def __init__(self, dim: int, eps: float = 1e-6):
        super().__init__()
        self.eps, self.weight = eps, nn.Parameter(np.ones(dim, np.float32))

    def _normalize(self, x):
        return x / mg.sqrt(x.pow(2).mean(-1, keepdim=True) + self.eps)

    def forward(self, x):
        return self._normalize(x.astype(np.float32)).astype(x.dtype) * self.weight


@register_model((3, 4), (3, 4))
class SwiGLU(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = RMSNorm(4)
        self.w1, self.w2, self.w3 = nn.Linear(4, 8), nn.Linear(8, 4), nn.Linear(4, 8)

    def forward(self, x: mg.Tensor) -> mg.Tensor:
        h = typing.cast(mg.Tensor, self.norm.forward(x))
        return x + self.w2(F.silu(self.w1(h)) * self.w3(h))


@register_model((3, 4), (4,))
class EinsumAttention(nn.Module):
    def __init__(self):
        super().__init__()
        self.projections = nn.ModuleList([nn.Linear(4, 4, bias=False) for _ in "qkv"])

    def forward(self, x, mask=None, **kwargs):
        def split_heads(t):
            return t.reshape(*t.shape[:-1], kwargs.get("heads", 2), -1)

        q, k, v = map(split_heads, (projection(x) for projection in self.projections))
        logits = np.einsum("bihd,bjhd->bhij", q, k) / np.sqrt(q.shape[-1]).item()
        if mask is None:
            mask = np.triu(np.ones(logits.shape[-2:], bool))
        logits = np.where(mask, logits, np.finfo(logits.dtype).min)
        return np.einsum("bhij,bjhd->bihd", logits.softmax(-1), v)[:, 0].reshape(len(x), -1)


class LSTMState(typing.NamedTuple):
    hidden: mg.Tensor
    cell: mg.Tensor


@register_model((3, 2), (4,))
class HandWrittenLSTM(nn.Module):
    def __init__(self):
        super().__init__()
        self.gates = nn.Linear(6, 16)

    @classmethod
    def create_state(cls, batch_size, dtype):
        return LSTMState(*[mg.zeros(batch_size, 4, dtype=dtype)] * 2)

    def forward(self, xs):
        state = self.create_state(len(xs), xs.dtype)
        for x in xs.swapaxes(0, 1):
            i, f, g, o = mg.split(self.gates(mg.hstack([x, state.hidden])), 4, axis=-1)
            cell = mg.sigmoid(f + 1) * state.cell + mg.sigmoid(i) * mg.tanh(g)
            state = state._replace(hidden=mg.sigmoid(o) * mg.tanh(cell), cell=cell)
        return state.hidden


@register_model((4,), (2,), vocabulary_size=7)
class LSTMClassifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(7, 4, padding_idx=0)
        self.lstm = nn.LSTM(4, 4, batch_first=True, bidirectional=True)
        self.fc = nn.Linear(8, 2)

    def forward(self, text):
        _, (hidden, _) = self.lstm(self.embedding(text))
        return self.fc(mg.concatenate((hidden[-2], hidden[-1]), axis=1))


@register_model((3, 2), (1,))
class GRUForecaster(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru, self.fc = nn.GRU(2, 4, batch_first=True), nn.Linear(4, 1)

    def forward(self, x):
        dtype = next(iter(self.parameters())).dtype
        h0 = mg.zeros(self.gru.num_layers, x.shape[0], self.gru.hidden_size, dtype=dtype)
        out, _ = self.gru(x, h0.detach())
        return self.fc(out[:, -1, :])


@register_model((5,), (2,), vocabulary_size=7)
class MaskedBagOfWords(nn.Module):
    PAD = 0

    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(7, 2)

    def forward(self, tokens):
        mask = (tokens != self.PAD).unsqueeze(-1).astype(np.float32)
        return (self.embedding(tokens) * mask).sum(1) / mask.sum(1).clamp(1, None)


@register_model((2, 6), (2,))
class WaveNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.dilations = (1, 2)
        self.convs = nn.ModuleList(nn.Conv1d(2, 4, 2, dilation=d) for d in self.dilations)

    def forward(self, x):
        skip = 0
        for dilation, conv in zip(self.dilations, self.convs, strict=True):
            a, b = mg.split(conv(mg.pad(x, ((0, 0), (0, 0), (dilation, 0)))), 2, axis=1)
            skip += (z := a.tanh() * b.sigmoid())
            x = x + z
        return skip[..., -1]


@register_model((3,), (2,))
class Autoregression(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(3, 1)

    def generate(self, window):
        while True:
            window.append(self.linear(mg.stack(list(window), axis=1)).squeeze(-1))
            yield window[-1]

    def forward(self, x):
        return mg.stack(list(itertools.islice(self.generate(deque(x.T, maxlen=3)), 2)), axis=1)


@register_model((3, 2), (3, 2))
class GraphConvolution(nn.Module):
    def __init__(self):
        super().__init__()
        self.adjacency = np.array([[0, 1, 0], [1, 0, 1], [0, 1, 0]], np.float32)
        self.linear = nn.Linear(2, 2)

    def forward(self, x):
        a = self.adjacency + np.eye(len(self.adjacency), dtype=np.float32)
        d = np.diag(a.sum(axis=1) ** -0.5)
        return F.elu(d @ a @ d @ self.linear(x))


@register_model((3, 2), (2,))
class MessagePassing(nn.Module):
    edges = ((0, 1), (1, 2), (2, 0), (0, 2))

    def __init__(self):
        super().__init__()
        self.message = nn.Linear(2, 2)

    def forward(self, x):
        inbox = defaultdict(list)
        for source, target in self.edges:
            inbox[target].append(self.message(x[:, source] - x[:, target]))
        return mg.stack([sum(terms) / len(terms) for terms in inbox.values()]).max(axis=0)


@register_model((3, 2), (2,))
class RecursiveNetwork(nn.Module):
    def __init__(self):
        super().__init__()
        self.combine, self.tree = nn.Linear(4, 2), ((0, 1), 2)

    def forward(self, x):
        def encode(node):
            try:
                left, right = node
            except TypeError:
                return x[:, node]
            return self.combine(mg.concatenate([encode(left), encode(right)], -1)).tanh()

        return encode(self.tree)


class AttributeDict(dict):
    __getattr__ = dict.__getitem__


@register_model((3, 2), (2,))
class DeepSet(nn.Module):
    def __init__(self):
        super().__init__()
        self.hparams = AttributeDict(pooling="Mean", temperature=2.0)
        self.phi, self.rho = nn.Linear(2, 4), nn.Linear(4, 2)

    @functools.cached_property
    def inverse_temperature(self):
        return 1 / self.hparams.temperature

    def forward(self, x):
        h = F.relu(self.phi(x))
        if hasattr(self, "norm"):
            h = self.norm(h)
        pooled = getattr(h, self.hparams.pooling.lower())(dim=1)
        return self.rho(pooled) * self.inverse_temperature
