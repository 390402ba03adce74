"""Optimizer classes in the style of PyTorch's users, defined with either library as `torch`."""

import math


def define_sam(torch):
    class SAM(torch.optim.Optimizer):
        def __init__(self, params, base_class, rho=0.05, adaptive=False, **kwargs):
            super().__init__(params, dict(rho=rho, adaptive=adaptive, **kwargs))
            self.base_optimizer = base_class(self.param_groups, **kwargs)
            self.param_groups = self.base_optimizer.param_groups
            self.defaults.update(self.base_optimizer.defaults)

        @torch.no_grad()
        def step(self, closure=None):
            pairs = [(p, group) for group in self.param_groups for p in group["params"]]
            device = pairs[0][0].device
            norms = [
                ((torch.abs(p) if group["adaptive"] else 1.0) * p.grad).norm(p=2).to(device)
                for p, group in pairs
            ]
            norm = torch.norm(torch.stack(norms), p=2)
            for p, group in pairs:
                self.state[p]["origin"] = p.data.clone()
                scale = (group["rho"] / (norm + 1e-12)).to(p)
                p.add_((torch.pow(p, 2) if group["adaptive"] else 1.0) * p.grad * scale)
            self.zero_grad()
            torch.enable_grad()(closure)()
            for p, _ in pairs:
                p.data = self.state[p]["origin"]
            self.base_optimizer.step()

    return SAM


def define_muon(torch, cast):
    class Muon(torch.optim.Optimizer):
        def __init__(self, groups):
            for group in groups:
                group["use_muon"] = group["params"][0].ndim == 2
                group.setdefault("lr", 0.02)
            super().__init__(groups, {})

        @torch.no_grad()
        def step(self, closure=None):
            for group in self.param_groups:
                for p in group["params"]:
                    if len(state := self.state[p]) == 0:
                        state["buffer"] = torch.zeros_like(p)
                    state["buffer"].lerp_(p.grad, 0.05)
                    X = p.grad.lerp_(state["buffer"], 0.95)
                    if group["use_muon"]:
                        X = getattr(X, cast)().mT
                        X = X / (X.norm(dim=(-2, -1), keepdim=True) + 1e-7)
                        for _ in range(3):
                            X = 1.5 * X - 0.5 * X @ X.mT @ X
                        X = X.mT
                        X *= max(1, p.size(-2) / p.size(-1)) ** 0.5
                    p.add_(X.reshape(p.shape), alpha=-group["lr"])

    return Muon


def define_adam(torch):
    class Adam(torch.optim.Optimizer):
        def __init__(self, params, lr=0.01, betas=(0.9, 0.999), eps=1e-8):
            super().__init__(params, defaults={"lr": lr, "betas": betas, "eps": eps})
            self.lr = lr  # an ordinary attribute, which leaves each group's lr unchanged

        @torch.no_grad()
        def step(self, closure=None):
            for group in self.param_groups:
                beta1, beta2 = group["betas"]
                for p in group["params"]:
                    assert not p.grad.is_sparse
                    if not (state := self.state[p]):
                        state["step"] = 0
                        for name in "mean", "square":
                            state[name] = torch.zeros_like(p, memory_format=torch.preserve_format)
                    state["step"] += 1
                    state["mean"].mul_(beta1).add_(p.grad, alpha=1 - beta1)
                    state["square"].mul_(beta2).addcmul_(p.grad, p.grad, value=1 - beta2)
                    divisor = state["square"].sqrt() / math.sqrt(1 - beta2 ** state["step"])
                    lr = group["lr"] / (1 - beta1 ** state["step"])
                    p.addcdiv_(state["mean"], divisor.add_(self.defaults["eps"]), value=-lr)

    return Adam
