"""The same results from PyTorch's own operations, writing in place where they can."""

import torch


def copy(x, out):
    out.copy_(x)


def saxpy(a, x, y):
    y.add_(x, alpha=a)


def sine(m, x, out):
    torch.sin(x, out=out).mul_(m * m)


def stencil(field, out):
    inner = field[1:-1, 1:-1] + field[1:-1, :-2]
    inner.add_(field[1:-1, 2:]).add_(field[:-2, 1:-1]).add_(field[2:, 1:-1])
    torch.mul(inner, 0.2, out=out[1:-1, 1:-1])


def gather(table, indices, out):
    torch.index_select(table, 0, indices, out=out)


def histogram(values, counts):
    counts.add_(torch.bincount(values, minlength=len(counts)))


def matmul(a, b, out):
    torch.matmul(a, b, out=out)


def reduction(values, sums):
    torch.sum(values.view(-1, 256), dim=1, out=sums)
