"""A small tensor-parallel sampler in PyTorch, traced for lockstep.

Every rank samples for itself from the same logits, so the ranks stay together only if their
generators share a seed. From the repository's root:

    export PYTHONPATH=python LOCKSTEP_TRACE=trace
    torchrun --nproc-per-node 2 --master-addr 127.0.0.1 examples/tensor_parallel_sampler.py --seed 1
    build/bin/lockstep diff trace
"""

import argparse
import os

import torch
import torch.distributed as dist
from lockstep_trace import Trace

VOCABULARY, HIDDEN, FFN = 240, 48, 96


class ShardedLinear(torch.nn.Module):
    """Each rank holds some of the output rows, and all gather the whole output."""

    def __init__(self, inputs: int, outputs: int, generator: torch.Generator) -> None:
        super().__init__()
        if outputs % dist.get_world_size():
            raise ValueError(f"the rank count must divide {outputs}")
        whole = torch.randn(outputs, inputs, generator=generator) / inputs**0.5
        self.weight = torch.nn.Parameter(whole.chunk(dist.get_world_size())[dist.get_rank()])

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        mine = self.weight @ x
        shards = [torch.empty_like(mine) for _ in range(dist.get_world_size())]
        dist.all_gather(shards, mine)
        return torch.cat(shards)


class Model(torch.nn.Module):
    """Predicts the next token from the mean of the embeddings so far."""

    def __init__(self) -> None:
        super().__init__()
        generator = torch.Generator().manual_seed(0)
        self.embedding = torch.nn.Embedding(VOCABULARY, HIDDEN)
        torch.nn.init.normal_(self.embedding.weight, generator=generator)
        self.up = ShardedLinear(HIDDEN, FFN, generator)
        self.head = ShardedLinear(FFN, VOCABULARY, generator)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = self.head(self.up(self.embedding(tokens).mean(0)).relu())
        return logits


def sample(model: Model, generator: torch.Generator, count: int, trace: Trace) -> list[int]:
    tokens = [1, 2, 3]
    for _ in range(count):
        trace.at(len(tokens))
        logits = model(torch.tensor(tokens))
        tokens.append(int(torch.multinomial(logits.softmax(0), 1, generator=generator)))
        trace.digest("logits", logits)
        trace.token(tokens[-1])
    return tokens


def main() -> None:
    parser = argparse.ArgumentParser(description="Samples tokens on every rank of a torchrun job.")
    parser.add_argument("--seed", type=int, help="without it, each rank draws its own")
    parser.add_argument("--tokens", type=int, default=16)
    options = parser.parse_args()
    generator = torch.Generator()
    generator.manual_seed(generator.seed() if options.seed is None else options.seed)

    if os.environ.get("LOCAL_WORLD_SIZE") == os.environ.get("WORLD_SIZE"):
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")  # all ranks are on this host
    dist.init_process_group("gloo")
    with Trace() as trace, torch.no_grad():
        model = Model()
        trace.hook(model)
        tokens = sample(model, generator, options.tokens, trace)
    if dist.get_rank() == 0:
        print(*tokens)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
