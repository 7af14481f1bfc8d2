"""One step of AdamW on a model of GPT-2 small's shape: float32 weights and residuals, and products in bfloat16."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F

import tegula as tg
from workload import Mark, Size, Workload

BETAS = (0.9, 0.999)
LEARNING_RATE = 1e-4
PER_LAYER = 12  # A weight and a bias for each of two norms and four products.
POSITIONS = 1  # The place of their table among the weights.


@dataclass(frozen=True)
class Model:
    """Its weights are the tables of tokens and of positions, the last norm, and then the layers."""

    batch: int
    length: int
    vocabulary: int
    width: int
    heads: int
    layers: int

    def operands(self, place: str) -> list[torch.Tensor]:
        def matrix(rows: int, columns: int) -> torch.Tensor:
            return 0.02 * torch.randn(rows, columns, device=place)

        def linear(outputs: int, inputs: int) -> list[torch.Tensor]:
            return [matrix(outputs * self.width, inputs * self.width), torch.zeros(outputs * self.width, device=place)]

        def norm() -> list[torch.Tensor]:
            return [torch.ones(self.width, device=place), torch.zeros(self.width, device=place)]

        weights = [matrix(self.vocabulary, self.width), matrix(self.length, self.width), *norm()]
        for _ in range(self.layers):
            weights += [*norm(), *linear(3, 1), *linear(1, 1), *norm(), *linear(4, 1), *linear(1, 4)]
        return [torch.randint(self.vocabulary, (self.batch, self.length + 1), device=place), *weights]

    def flops(self) -> float:
        per_token = self.width * (self.vocabulary + self.layers * (12 * self.width + self.length))
        return 6 * self.batch * self.length * per_token

    def loss(self, weights: Sequence[tg.Tensor], tokens: tg.Tensor) -> tg.Tensor:
        def linear(x: tg.Tensor, w: tg.Tensor, bias: tg.Tensor | None = None) -> tg.Tensor:
            y = tg.astype(x, tg.bfloat16) @ tg.astype(w, tg.bfloat16).mT
            return y if bias is None else y + tg.astype(bias, tg.bfloat16)

        table, positions, last_weight, last_bias, *layers = weights
        x = tg.take(table, tokens[:, :-1], axis=0) + positions
        for first in range(0, len(layers), PER_LAYER):
            w = layers[first : first + PER_LAYER]
            parts = tg.split(linear(tg.layer_norm(x, w[0], w[1]), w[2], w[3]), 3, -1)
            q, k, v = (tg.swapaxes(part.reshape((*x.shape[:2], self.heads, -1)), 1, 2) for part in parts)
            x = x + linear(tg.swapaxes(tg.attention(q, k, v, causal=True), 1, 2).reshape(x.shape), w[4], w[5])
            hidden = tg.gelu(linear(tg.layer_norm(x, w[6], w[7]), w[8], w[9]), approximate="tanh")
            x = x + linear(hidden, w[10], w[11])
        logits = linear(tg.layer_norm(x, last_weight, last_bias), table).reshape((-1, self.vocabulary))
        return tg.cross_entropy(tg.astype(logits, tg.float32), tokens[:, 1:].reshape((-1,)))

    def loss_by_torch(self, weights: Sequence[torch.Tensor], tokens: torch.Tensor) -> torch.Tensor:
        table, positions, last_weight, last_bias, *layers = weights
        x = F.embedding(tokens[:, :-1], table) + positions
        row = (self.width,)
        for first in range(0, len(layers), PER_LAYER):
            w = layers[first : first + PER_LAYER]
            parts = F.linear(F.layer_norm(x, row, w[0], w[1]), w[2], w[3]).chunk(3, -1)
            q, k, v = (part.view(*x.shape[:2], self.heads, -1).transpose(1, 2) for part in parts)
            attended = F.scaled_dot_product_attention(q, k, v, is_causal=True)
            x = x + F.linear(attended.transpose(1, 2).flatten(2), w[4], w[5])
            hidden = F.gelu(F.linear(F.layer_norm(x, row, w[6], w[7]), w[8], w[9]), approximate="tanh")
            x = x + F.linear(hidden, w[10], w[11])
        logits = F.linear(F.layer_norm(x, row, last_weight, last_bias), table)
        return F.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())

    def ours(self, tokens: tg.Tensor, *initial: tg.Tensor) -> Callable[[], tg.Tensor]:
        optimizer = tg.optim.AdamW(LEARNING_RATE, betas=BETAS)

        def update(
            weights: list[tg.Tensor], state: tg.optim.State, tokens: tg.Tensor
        ) -> tuple[tg.Tensor, list[tg.Tensor], tg.optim.State]:
            loss, gradients = tg.value_and_grad(self.loss)(weights, tokens)
            return loss, *optimizer.update(weights, gradients, state)

        compiled = tg.jit(update, donate=(0, 1))
        weights = [w * 1 for w in initial]
        state = optimizer.init(weights)

        def step() -> tg.Tensor:
            nonlocal weights, state
            _, weights, state = compiled(weights, state, tokens)
            means: list[tg.Tensor] = state.moments[0]
            return means[POSITIONS]

        return step

    def peer(self, compiled: bool) -> Callable[..., Callable[[], None]]:
        def start(tokens: torch.Tensor, *initial: torch.Tensor) -> Callable[[], None]:
            weights = [w.clone().requires_grad_() for w in initial]
            optimizer = torch.optim.AdamW(weights, LEARNING_RATE, BETAS, fused=True)
            loss_of = torch.compile(self.loss_by_torch, disable=not (compiled and tokens.is_cuda))

            def step() -> None:
                with torch.autocast(tokens.device.type, torch.bfloat16):
                    loss = loss_of(weights, tokens)
                torch.autograd.backward(loss)
                optimizer.step()
                optimizer.zero_grad()

            return step

        return start

    def error(self, got: torch.Tensor, tokens: torch.Tensor, *initial: torch.Tensor) -> float:
        """Of the gradient of the positions, which has passed through every layer. The first step's mean holds it."""
        weights = [w.double() for w in initial]
        positions = weights[POSITIONS].requires_grad_()
        each = [torch.autograd.grad(self.loss_by_torch(weights, row[None]), positions)[0] for row in tokens]
        want = (1 - BETAS[0]) * torch.stack(each).mean(0)
        return float((got - want).norm() / want.norm())


def workloads(size: Size) -> Iterator[Workload]:
    heads = math.ceil(size(768) / 64)
    model = Model(size(16), size(1024), size(50257), width=64 * heads, heads=heads, layers=heads)
    yield Workload(
        "training-gpt2",
        "cuda",
        Mark(1.0),
        model.operands,
        model.ours,
        {"PyTorch eager": model.peer(compiled=False)},
        model.error,
        tolerance=5e-2,
        flops=model.flops(),
        staged=True,
        beside={"torch.compile": model.peer(compiled=True)},
        shows_memory=True,
        matrix_bytes=2,
    )
