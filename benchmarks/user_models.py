"""The benchmarks' models and losses, as PyTorch programs. With the two imports below replaced,
PyTorch runs this same source: see `workloads.import_for_pytorch`."""

import math
from itertools import pairwise

import minigrad as torch
from minigrad import nn

F = nn.functional


def compute_cross_entropy(model, x, labels):
    return F.cross_entropy(model(x), labels)


def create_mlp(widths, activation, dtype):
    layers = []
    for m, n in pairwise(widths):
        layers += [nn.Linear(m, n), getattr(nn, activation)()]
    return nn.Sequential(*layers[:-1]).to(getattr(torch, dtype))


def create_lenet():
    return nn.Sequential(
        *(nn.Conv2d(1, 6, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(6, 16, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()),
        *create_mlp((400, 120, 84, 10), "ReLU", "float32"),
    )


class ResidualBlock(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.expand = nn.Linear(width, 2 * width)
        self.project = nn.Linear(2 * width, width)

    def forward(self, x):
        return x + self.project(F.gelu(self.expand(self.norm(x))))


class ResidualMLP(nn.Module):
    def __init__(self, feature_count, width, depth, class_count):
        super().__init__()
        self.stem = nn.Linear(feature_count, width)
        self.blocks = nn.ModuleList([ResidualBlock(width) for _ in range(depth)])
        self.head = nn.Linear(width, class_count)

    def forward(self, x):
        x = self.stem(x)
        for block in self.blocks:
            x = block(x)
        return self.head(x)


class CausalAttention(nn.Module):
    def __init__(self, width, head_count):
        super().__init__()
        self.head_count = head_count
        self.norm = nn.LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * width)
        self.project = nn.Linear(width, width)

    def forward(self, x):
        batch_size, length, width = x.shape
        q, k, v = (
            part.view(batch_size, length, self.head_count, -1).transpose(1, 2)
            for part in self.qkv(self.norm(x)).chunk(3, dim=-1)
        )
        y = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        return x + self.project(y.transpose(1, 2).reshape(batch_size, length, width))


class Transformer(nn.Module):
    """A language model of two pre-norm blocks."""

    def __init__(self, vocabulary_size, length, width, head_count):
        super().__init__()
        self.embedding = nn.Embedding(vocabulary_size, width)
        self.positions = nn.Parameter(0.02 * torch.randn(length, width, dtype=torch.float32))
        self.attentions = nn.ModuleList([CausalAttention(width, head_count) for _ in range(2)])
        self.mlps = nn.ModuleList([ResidualBlock(width) for _ in range(2)])
        self.norm = nn.LayerNorm(width)
        self.head = nn.Linear(width, vocabulary_size)

    def forward(self, tokens):
        x = self.embedding(tokens) + self.positions
        for attention, mlp in zip(self.attentions, self.mlps):
            x = mlp(attention(x))
        return self.head(self.norm(x))


def compute_token_loss(model, tokens, next_tokens):
    logits = model(tokens)
    return F.cross_entropy(logits.view(-1, logits.size(-1)), next_tokens.view(-1))


class PINN(nn.Module):
    """u(x) on [0, 1]. The factor sin(πx) imposes the boundary conditions u(0) = u(1) = 0."""

    def __init__(self, width, depth):
        super().__init__()
        sizes = pairwise([1] + [width] * depth)
        self.layers = nn.ModuleList([nn.Linear(m, n) for m, n in sizes])
        self.head = nn.Linear(width, 1)

    def forward(self, x):
        h = x
        for layer in self.layers:
            h = torch.tanh(layer(h))
        return torch.sin(math.pi * x) * self.head(h)


def compute_poisson_loss(model, x, source):
    """Return the mean squared residual of u'' = source."""
    x = x.detach().requires_grad_(True)
    (u_x,) = torch.autograd.grad(model(x).sum(), x, create_graph=True)
    (u_xx,) = torch.autograd.grad(u_x.sum(), x, create_graph=True)
    return F.mse_loss(u_xx, source)


class LSTMClassifier(nn.Module):
    def __init__(self, feature_count, width, class_count):
        super().__init__()
        self.lstm = nn.LSTM(feature_count, width, batch_first=True)
        self.head = nn.Linear(width, class_count)

    def forward(self, x):
        outputs, _ = self.lstm(x)
        return self.head(outputs[:, -1])


class CNN(nn.Module):
    """Blocks of a 3×3 convolution, BatchNorm and ReLU, with pooling after the second."""

    def __init__(self, channel_counts, class_count):
        super().__init__()
        self.convolutions = nn.ModuleList(
            [nn.Conv2d(m, n, 3, padding=1, bias=False) for m, n in pairwise([3, *channel_counts])]
        )
        self.norms = nn.ModuleList([nn.BatchNorm2d(n) for n in channel_counts])
        self.head = nn.Linear(channel_counts[-1], class_count)

    def forward(self, x):
        for index, (convolution, norm) in enumerate(zip(self.convolutions, self.norms)):
            x = F.relu(norm(convolution(x)))
            if index == 1:
                x = F.max_pool2d(x, 2)
        return self.head(x.mean(dim=(2, 3)))


class VAE(nn.Module):
    def __init__(self, feature_count, width, latent_size):
        super().__init__()
        self.encoder = nn.Linear(feature_count, width)
        self.mean = nn.Linear(width, latent_size)
        self.log_variance = nn.Linear(width, latent_size)
        self.decoder = nn.Linear(latent_size, width)
        self.head = nn.Linear(width, feature_count)
        # The libraries draw different noise, so this is 0 while their losses are compared.
        self.register_buffer("noise_scale", torch.ones((), dtype=torch.float32))

    def forward(self, x):
        h = F.relu(self.encoder(x))
        mean, log_variance = self.mean(h), self.log_variance(h)
        z = mean + self.noise_scale * torch.exp(0.5 * log_variance) * torch.randn_like(mean)
        return self.head(F.relu(self.decoder(z))), mean, log_variance


def compute_negative_elbo(model, x):
    logits, mean, log_variance = model(x)
    reconstruction = F.binary_cross_entropy_with_logits(logits, x, reduction="sum")
    divergence = -0.5 * torch.sum(1 + log_variance - mean.pow(2) - log_variance.exp())
    return (reconstruction + divergence) / x.size(0)
