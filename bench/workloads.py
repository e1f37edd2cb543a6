"""The benchmark's data and expressions, written once for every engine's namespace `xp`."""

import numpy as np

GROUPS, WINDOW = 365, 30


def field(shape, seed, dtype="f8"):
    """A smooth field between 2 and 18 with noise of 0.2, rounded to 1/128 as instruments do."""
    rng = np.random.default_rng(seed)
    rows, columns = shape[0], int(np.prod(shape[1:]))
    waves = np.cos(np.arange(columns) / 81 + seed) if columns > 3 else np.ones(columns)
    out = np.empty((rows, columns), dtype)
    step = max(1, (1 << 20) // columns)
    for start in range(0, rows, step):
        part = out[start : start + step]
        smooth = np.sin(np.arange(start, start + len(part)) / 517 + seed)[:, None] * waves
        part[:] = np.round((10 + 8 * smooth + rng.normal(0, 0.2, part.shape)) * 128) / 128
    return out.reshape(shape)


def operands(rows):
    """By name: shape, seed and dtype."""
    wide = {name: ((rows, 1024), seed, "f8") for seed, name in enumerate("abc")}
    single = {f"{name}32": (shape, seed, "f4") for name, (shape, seed, _) in wide.items()}
    return wide | single | {"v": ((rows * 1024 // 3, 3), 3, "f8")}


def days(rows):
    return np.arange(rows) % GROUPS


def trig(xp, a, b, c):
    return xp.sin(a) ** 2 + xp.cos(b) * xp.exp(-c)


def softmax(xp, a):
    e = xp.exp(a - xp.max(a, axis=1, keepdims=True))
    return e / xp.sum(e, axis=1, keepdims=True)


def rolling(xp, a):
    import bottleneck

    return bottleneck.move_mean(a, WINDOW, axis=0)


def anomaly(xp, a):
    means = np.stack([a[day::GROUPS].mean(axis=0) for day in range(GROUPS)])
    return a - means[days(len(a))]


# Operands, and the expression. An engine replaces those that it has a better way to write.
WORKLOADS = {
    "arith": ("a b c", lambda xp, a, b, c: 2 * a + 3 * b * c - a / b),
    "trig": ("a b c", trig),
    "trig32": ("a32 b32 c32", trig),
    "reduce": ("a b", lambda xp, a, b: ((a - b) ** 2).sum()),
    "stats": ("a", lambda xp, a: (a.mean(axis=0), a.std(axis=0), a.min(axis=0), a.max(axis=0))),
    "zscore": ("a", lambda xp, a: (a - a.mean(axis=0)) / a.std(axis=0)),
    "softmax": ("a", softmax),
    "narrow": ("v", lambda xp, v: v / xp.sqrt(xp.sum(v * v, axis=1, keepdims=True))),
    "filter": ("a b", lambda xp, a, b: a[b[:, 0] > 14.1]),
    "rolling": ("a", rolling),
    "anomaly": ("a", anomaly),
    "transpose": ("a", lambda xp, a: a.T),
}
IN_MEMORY = ("reduce", "stats")  # the others write their result to disk
