"""Ten small programs in PyTorch's idiom. The tests run this one source with `torch` bound to
PyTorch and to minigrad.

Each returns its model, its loss and its training step. They draw no random numbers: the libraries'
generators differ, so the noise is part of the batch.
"""

import copy
import math

import torch
import torch.nn as nn
import torch.nn.functional as F

device = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def create_loss_and_step(optimizer, compute_loss):
    def step(*batch):
        optimizer.zero_grad()
        loss = compute_loss(*batch)
        loss.backward()
        optimizer.step()
        return loss

    return compute_loss, step


def create_cnn():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.features = nn.Sequential(
                nn.Conv2d(1, 4, 3, padding=1, bias=False), nn.BatchNorm2d(4), nn.ReLU(inplace=True)
            )
            self.depthwise = nn.Conv2d(4, 4, 3, groups=4)
            self.classifier = nn.Linear(16, 3)

        def forward(self, x):
            x = F.max_pool2d(F.relu(self.depthwise(self.features(x))), 2)
            return F.log_softmax(self.classifier(x.view(x.size(0), -1)), dim=1)

    model = Net().to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    return model, *create_loss_and_step(
        optimizer, lambda x, y: F.nll_loss(model(x.to(device)), y.to(device))
    )


def create_vae():
    class VAE(nn.Module):
        def __init__(self):
            super().__init__()
            self.encoder = nn.Sequential(nn.Flatten(), nn.Linear(16, 8), nn.ReLU(), nn.Linear(8, 4))
            self.decoder = nn.Sequential(nn.Linear(2, 8), nn.ReLU(), nn.Linear(8, 16))

        def forward(self, x, noise):
            mu, logvar = self.encoder(x).chunk(2, dim=-1)
            z = mu + noise * torch.exp(0.5 * logvar)
            return torch.sigmoid(self.decoder(z)), mu, logvar

    def compute_loss(x, noise):
        reconstruction, mu, logvar = model(x, noise)
        error = F.binary_cross_entropy(reconstruction, x.view(-1, 16), reduction="sum")
        return error - 0.5 * torch.sum(1 + logvar - mu.pow(2) - logvar.exp())

    model = VAE()
    return model, *create_loss_and_step(torch.optim.Adam(model.parameters(), lr=1e-2), compute_loss)


def create_gpt():
    class SelfAttention(nn.Module):
        def __init__(self, width, head_count):
            super().__init__()
            self.head_count = head_count
            self.qkv, self.projection = (
                nn.Linear(width, 3 * width, bias=False),
                nn.Linear(width, width),
            )
            self.register_buffer("mask", torch.tril(torch.ones(8, 8)).view(1, 1, 8, 8))

        def forward(self, x):
            B, T, C = x.size()
            q, k, v = (
                part.view(B, T, self.head_count, C // self.head_count).transpose(1, 2)
                for part in self.qkv(x).split(C, dim=2)
            )
            scores = (q @ k.transpose(-2, -1)) / math.sqrt(k.size(-1))
            scores = scores.masked_fill(self.mask[:, :, :T, :T] == 0, float("-inf"))
            y = F.softmax(scores, dim=-1) @ v
            return self.projection(y.transpose(1, 2).contiguous().view(B, T, C))

    class GPT(nn.Module):
        def __init__(self):
            super().__init__()
            self.body = nn.ModuleDict(
                {
                    "tokens": nn.Embedding(7, 8),
                    "positions": nn.Embedding(8, 8),
                    "norm": nn.LayerNorm(8),
                    "attention": SelfAttention(8, 2),
                    "block": nn.TransformerEncoderLayer(8, 2, 16, 0.0, batch_first=True),
                }
            )
            self.head = nn.Linear(8, 7, bias=False)
            self.head.weight = self.body.tokens.weight

        def forward(self, tokens):
            length = tokens.size(1)
            x = self.body.tokens(tokens) + self.body.positions(
                torch.arange(length, device=tokens.device)
            )
            x = x + self.body.attention(self.body.norm(x))
            mask = nn.Transformer.generate_square_subsequent_mask(length, dtype=x.dtype)
            return self.head(self.body["block"](x, src_mask=mask, is_causal=True))

    def compute_loss(tokens, targets):
        logits = model(tokens)
        return F.cross_entropy(logits.view(-1, logits.size(-1)), targets.view(-1), ignore_index=0)

    def step(tokens, targets):
        loss = compute_loss(tokens, targets)
        optimizer.zero_grad(set_to_none=True)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        return loss

    model = GPT()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2, betas=(0.9, 0.95), weight_decay=0.1)
    return model, compute_loss, step


def create_dcgan():
    def initialize_weights(module):
        if "Conv" in module.__class__.__name__:
            nn.init.normal_(module.weight.data, 0.0, 0.3)

    generator = nn.Sequential(
        nn.ConvTranspose2d(3, 4, 2, 1, 0, bias=False), nn.BatchNorm2d(4), nn.ReLU(True),
        nn.ConvTranspose2d(4, 1, 4, 2, 1, bias=False), nn.Tanh(),
    ).apply(initialize_weights)  # fmt: skip
    discriminator = nn.Sequential(
        nn.utils.spectral_norm(nn.Conv2d(1, 4, 4, 2, 1)), nn.LeakyReLU(0.2, inplace=True),
        nn.Conv2d(4, 1, 2), nn.Sigmoid(),
    )  # fmt: skip
    criterion = nn.BCELoss()
    optimizer_d = torch.optim.Adam(discriminator.parameters(), lr=2e-3, betas=(0.5, 0.999))
    optimizer_g = torch.optim.Adam(generator.parameters(), lr=2e-3, betas=(0.5, 0.999))

    def compute_loss(real, noise):
        ones = torch.full((real.size(0),), 1.0, dtype=real.dtype, device=device)
        real_loss = criterion(discriminator(real).view(-1), ones)
        return real_loss + criterion(discriminator(generator(noise)).view(-1), 1 - ones)

    def step(real, noise):
        ones = torch.ones(real.size(0), dtype=real.dtype, device=device)
        discriminator.zero_grad()
        criterion(discriminator(real).view(-1), ones).backward()
        fake = generator(noise)
        criterion(discriminator(fake.detach()).view(-1), torch.zeros_like(ones)).backward()
        optimizer_d.step()

        generator.zero_grad()
        loss = criterion(discriminator(fake).view(-1), ones)
        loss.backward()
        optimizer_g.step()
        return loss

    return nn.ModuleList([generator, discriminator]), compute_loss, step


def create_forecaster():
    class Forecaster(nn.Module):
        def __init__(self):
            super().__init__()
            self.cell, self.head = nn.LSTMCell(1, 4), nn.Linear(4, 1)

        def forward(self, x, future):
            h = c = x.new_zeros(x.size(0), 4)
            outputs = []
            for value in x.split(1, dim=1):
                h, c = self.cell(value, (h, c))
                outputs += [self.head(h)]
            for _ in range(future):
                h, c = self.cell(outputs[-1], (h, c))
                outputs += [self.head(h)]
            return torch.cat(outputs, dim=1)

    model, criterion = Forecaster(), nn.MSELoss()
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
    return model, *create_loss_and_step(
        optimizer, lambda x: criterion(model(x[:, :3], future=1), x[:, 1:])
    )


def create_dqn():
    policy = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 3))
    target = copy.deepcopy(policy)
    optimizer = torch.optim.AdamW(policy.parameters(), lr=1e-2)

    def compute_loss(state, action, reward, next_state, done):
        q = policy(state).gather(1, action.unsqueeze(1)).squeeze(1)
        with torch.no_grad():
            expected = reward + 0.9 * target(next_state).max(1)[0] * ~done
        return F.smooth_l1_loss(q, expected)

    def step(*transitions):
        loss = compute_loss(*transitions)
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_value_(policy.parameters(), 0.1)
        optimizer.step()
        with torch.no_grad():
            for old, new in zip(target.parameters(), policy.parameters()):
                old.mul_(0.9).add_(new, alpha=0.1)
        return loss

    return nn.ModuleList([policy, target]), compute_loss, step


def create_reinforce():
    def compute_loss(states, actions, rewards):
        returns, total = [], 0
        for reward in reversed(rewards.unbind()):
            total = reward + 0.9 * total
            returns.insert(0, total)
        returns = torch.stack(returns)
        returns = (returns - returns.mean()) / (returns.std(dim=0) + 1e-8)
        distribution = torch.distributions.Categorical(policy(states))
        return (
            -(distribution.log_prob(actions) * returns).sum() - 0.01 * distribution.entropy().mean()
        )

    policy = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 3), nn.Softmax(dim=-1))
    return policy, *create_loss_and_step(
        torch.optim.Adam(policy.parameters(), lr=1e-2), compute_loss
    )


def create_gcn():
    class GraphConvolution(nn.Module):
        def __init__(self, in_features, out_features):
            super().__init__()
            self.weight = nn.Parameter(torch.empty(in_features, out_features))
            self.register_parameter("bias", nn.Parameter(torch.zeros(out_features)))
            nn.init.xavier_uniform_(self.weight)

        def forward(self, x, adjacency):
            return torch.sparse.mm(adjacency, torch.mm(x, self.weight)) + self.bias

    def compute_loss(x, labels):
        hidden = F.relu(layers[0](x, adjacency))
        return F.cross_entropy(layers[1](hidden, adjacency)[train_nodes], labels[train_nodes])

    edges = torch.tensor([[0, 0, 1, 2, 2, 3, 4, 5, 5], [0, 1, 2, 2, 5, 0, 3, 4, 1]])
    adjacency = torch.sparse_coo_tensor(
        edges, torch.linspace(0.2, 1, 9, dtype=torch.float64), (6, 6)
    )
    train_nodes = torch.tensor([0, 2, 3, 5])
    layers = nn.ModuleList([GraphConvolution(4, 8), GraphConvolution(8, 3)])
    optimizer = torch.optim.Adam(layers.parameters(), lr=1e-2, weight_decay=5e-4)
    return layers, *create_loss_and_step(optimizer, compute_loss)


def create_tabular_model():
    class TabularModel(nn.Module):
        def __init__(self):
            super().__init__()
            self.embeddings = nn.ModuleList([nn.Embedding(count, 2) for count in (3, 5)])
            self.norm = nn.BatchNorm1d(4, affine=False)
            self.layers = nn.Sequential(nn.Linear(8, 8), nn.PReLU(), nn.Linear(8, 1))

        def forward(self, categories, numbers):
            vectors = [embedding(categories[:, i]) for i, embedding in enumerate(self.embeddings)]
            return self.layers(torch.cat([*vectors, self.norm(numbers)], 1)).squeeze(-1)

    model, criterion = TabularModel(), nn.BCEWithLogitsLoss(pos_weight=torch.tensor([2.0]))
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
    return model, *create_loss_and_step(
        optimizer, lambda c, x, y: criterion(model(c, x), y.to(x.dtype))
    )


def create_pinn():
    def differentiate(y, x):
        return torch.autograd.grad(y, x, grad_outputs=torch.ones_like(y), create_graph=True)[0]

    def compute_loss(points):
        x, t = (points[:, i : i + 1].clone().requires_grad_(True) for i in range(2))
        u = model(torch.cat([x, t], dim=1))
        u_x = differentiate(u, x)
        residual = differentiate(u, t) + u * u_x - 0.01 / torch.pi * differentiate(u_x, x)
        initial = model(torch.cat([x, torch.zeros_like(t)], dim=1)) + torch.sin(torch.pi * x)
        return residual.pow(2).mean() + initial.pow(2).mean()

    model = nn.Sequential(nn.Linear(2, 8), nn.Tanh(), nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 1))
    return model, *create_loss_and_step(torch.optim.Adam(model.parameters(), lr=1e-2), compute_loss)
