"""Click "Benchmark this kernel". Then edit the function, and click again to see what the edit did."""

import torch

import rooflens


def logits():
    return (torch.randn(512, 1024, device=rooflens.device()),)


@rooflens.benchmark(args=logits, ref=lambda x: torch.softmax(x, dim=-1))
def softmax(x):
    exponentials = (x - x.amax(-1, keepdim=True)).exp()
    return exponentials / exponentials.sum(-1, keepdim=True)
