"""Data-parallel training with kt kernels in the forward pass, the backward pass and the optimiser.

    torchrun --standalone --nproc-per-node 2 examples/distributed/train.py

Each rank launches on its own GPU, or on the CPU back end if there are not enough. The ranks share one cache
directory, so each kernel is compiled and tuned by whichever gets to it first, as the log shows.
"""

import gc
import logging
import os

import torch
import torch.distributed as dist
import torch.distributed.nn  # imported once there is a group, it would hold that for ever, as a default argument

import kt

TILE = 256


@kt.transpile(grid=lambda p: kt.cdiv(p.x.shape[0], TILE))
def silu_forward(x: kt.In, out: kt.Out):
    values = kt.load(x, (kt.bid(0),), (TILE,))
    kt.store(out, (kt.bid(0),), values * kt.sigmoid(values))


@kt.transpile(grid=lambda p: kt.cdiv(p.x.shape[0], TILE))
def silu_backward(grad: kt.In, x: kt.In, out: kt.Out):
    i = kt.bid(0)
    values = kt.load(x, (i,), (TILE,))
    gate = kt.sigmoid(values)
    kt.store(out, (i,), kt.load(grad, (i,), (TILE,)) * gate * (1 + values * (1 - gate)))


@kt.autotune({"SIZE": [256, 1024]}, key=lambda p: "any size")
@kt.transpile(grid=lambda p: kt.cdiv(p.weight.shape[0], p.SIZE))
def descend(weight: kt.Out, grad: kt.In, rate: float, SIZE: kt.Constant[int]):
    i = kt.bid(0)
    kt.store(weight, (i,), kt.load(weight, (i,), (SIZE,)) - rate * kt.load(grad, (i,), (SIZE,)))


def forward(x: torch.Tensor) -> torch.Tensor:
    out = x.new_empty(x.shape)
    silu_forward(x.reshape(-1), out.view(-1))
    return out


def backward(grad: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    out = x.new_empty(x.shape)
    silu_backward(grad.contiguous().view(-1), x.reshape(-1), out.view(-1))
    return out


silu = kt.torch.op(forward, backward, name="example::silu")


class Model(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.up, self.down = torch.nn.Linear(16, 64, bias=False), torch.nn.Linear(64, 4, bias=False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.down(silu(self.up(x)))


def train(rank: int, device: str) -> None:
    torch.manual_seed(rank)  # each rank has its own data; DistributedDataParallel gives all rank 0's weights
    model = torch.nn.parallel.DistributedDataParallel(Model().to(device))
    x = torch.randn(64, 16, device=device)
    losses = []
    for _ in range(30):
        loss = torch.nn.functional.mse_loss(model(x), x[:, :4].abs())
        model.zero_grad()
        loss.backward()
        for weight in model.parameters():
            descend(weight.view(-1), weight.grad.view(-1), 0.5)
        losses.append(loss.item())

    ours = torch.cat([weight.detach().flatten() for weight in model.parameters()])
    first = ours.clone()
    dist.broadcast(first, src=0)
    assert torch.equal(ours, first) and losses[-1] < losses[0] / 2
    print(f"rank {rank} on {ours.device}: the loss fell from {losses[0]:.3f} to {losses[-1]:.3f}, in step with rank 0")


def main() -> None:
    rank = int(os.environ["RANK"])
    logging.basicConfig(format=f"rank {rank}: %(message)s")
    logging.getLogger("kt").setLevel(logging.INFO)
    on_gpus = torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"])
    if on_gpus:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    else:
        os.environ["KT_BACKEND"] = "cpu"
    dist.init_process_group("nccl" if on_gpus else "gloo")
    train(rank, "cuda" if on_gpus else "cpu")

    # Gloo's threads stop only when nothing holds the group, and one that frees a tensor while Python exits aborts the
    # process. So the model, which holds the group, goes first.
    gc.collect()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
