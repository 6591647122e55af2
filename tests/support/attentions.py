"""Attention as libraries and exporters write it out. Each form takes vkconv or NumPy as `ops`."""

import numpy as np

from tests.support.values import normal

SHAPE = B, H, L, E = 2, 4, 9, 8
"""The shape of q, k and v."""

LOWEST = float(np.finfo("f4").min)
BIAS, WINDOWS = normal(1, H, L, L), normal(1, B, 1, L, L)
EARLIER = np.tri(L, dtype=bool)
CAUSAL = np.where(EARLIER, 0, LOWEST).astype("f4")


def softmax(ops, x):
    powers = ops.exp(x - ops.max(x, -1, keepdims=True))
    return powers / ops.sum(powers, -1, keepdims=True)


def seen(ops, q):
    """Which keys each query sees. It is computed, and the first query sees none."""
    return (q[:, :1, :, :1] > q[:, :1, :, 1:2].mT) & (np.arange(L)[:, None] > 0)


def exported(ops, q, k, v):
    keys = k.reshape(B * H, L, E).mT.reshape(B, H, E, L)
    mask = ops.where(seen(ops, q), np.float32(0), np.float32(-np.inf))
    shares = softmax(ops, (q * 0.6) @ (keys * 0.6) + mask)
    return ops.where(ops.isnan(shares), 0, shares) @ v


def safe(ops, q, k, v):
    scores = ops.where(seen(ops, q), q @ k.mT, -np.inf)
    some = ops.any(ops.logical_not(scores == -np.inf), -1, keepdims=True)
    return ops.where(ops.logical_not(some), np.zeros(scores.shape, "f4"), softmax(ops, scores)) @ v


def speech(ops, q, k, v):
    hidden = ~seen(ops, q)
    return ops.where(hidden, 0, softmax(ops, ops.where(hidden, LOWEST, q @ k.mT / 3))) @ v


def swin(ops, q, k, v):
    scores = ((q * 0.3) @ k.mT + BIAS).reshape(1, B, H, L, L) + WINDOWS
    return softmax(ops, scores.reshape(B, H, L, L)) @ v


def merged(ops, q, k, v):
    q, k, v = (each.reshape(B * H, L, E) for each in (q, k, v))
    scores = (np.zeros((B * H, L, L), "f4") + q @ k.mT * 0.3).reshape(B, H, L, L) + BIAS
    return (softmax(ops, scores.reshape(B * H, L, L)) @ v).reshape(SHAPE)


def grouped(ops, q, k, v):
    k, v = (ops.broadcast_to(x[:, :2, None], (B, 2, 2, L, E)).reshape(SHAPE) for x in (k, v))
    return softmax(ops, q @ k.mT * 0.3 + CAUSAL) @ v


def widened(ops, q, k, v):
    return softmax(ops, (q @ k.mT).astype(np.result_type(q.dtype, "f4")) * 0.3).astype(v.dtype) @ v


FORMS = {
    "plain": lambda ops, q, k, v: softmax(ops, q @ k.mT / 3) @ v,
    "one matrix": lambda ops, q, k, v: softmax(ops, q[0, 0] @ k[0, 0].T) @ v[0, 0],
    "shared keys": lambda ops, q, k, v: softmax(ops, q @ k[:, :1].mT) @ v[0, 0],
    "itself": lambda ops, q, k, v: softmax(ops, (x := q[..., :E, :] * 0.5) @ x) @ v[..., :E, :],
    "a temperature": lambda ops, q, k, v: softmax(ops, q @ k.mT * BIAS[0, :, :1, :1] - BIAS) @ v,
    "scaled last": lambda ops, q, k, v: softmax(ops, (q @ k.mT + v @ k.mT) / 4) @ v,
    "a triangle": lambda ops, q, k, v: softmax(ops, ops.where(~EARLIER, -np.inf, q @ k.mT)) @ v,
    "later keys": lambda ops, q, k, v: softmax(ops, ops.where(EARLIER, -30, q @ k.mT) / 2) @ v,
    "a finite fill": lambda ops, q, k, v: softmax(ops, ops.where(seen(ops, q), q @ k.mT, -1e9)) @ v,
    "shifted": lambda ops, q, k, v: (
        softmax(ops, (s := q @ k.mT) - s.max(-1, keepdims=True) + BIAS) @ v
    ),
    "values first": lambda ops, q, k, v: v.mT @ softmax(ops, q @ k.mT).mT,
    **{form.__name__: form for form in (exported, safe, speech, swin, merged, grouped, widened)},
}
