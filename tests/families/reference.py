"""The two-tower model as its description reads: float64, one position and one head at a time."""

import jax
import numpy as np


def dense(p, x):
    return x @ p["kernel"] + p.get("bias", 0)


def norm(shape, p, x):
    return (x - x.mean()) / np.sqrt(x.var() + shape.norm_epsilon) * p["scale"] + p.get("bias", 0)


def ffn(shape, p, x):
    h = dense(p["expand"], x)
    if shape.activation == "swiglu":
        return dense(p["contract"], h / (1 + np.exp(-h)) * dense(p["linear"], x))
    return dense(p["contract"], np.maximum(h, 0) ** {"relu": 1, "relu2": 2}[shape.activation])


def turned(shape, x, position):
    if shape.positions != "rotary":
        return x
    half = len(x) // 2
    z = (x[:half] + 1j * x[half:]) * np.exp(1j * position * 10000 ** (-np.arange(half) / half))
    return np.concatenate([z.real, z.imag])


def attention(shape, p, query, position, keys, heads, zero_slot, scaled):
    """`keys` are (position, state) pairs."""

    def projected(name, x, head, at):
        x = dense(p[name], x)[head]
        return turned(shape, norm(shape, p[f"{name}_norm"], x) if shape.qk_norm else x, at)

    outputs = []
    for head in np.split(np.arange(shape.width), heads):
        q = projected("query", query, head, position)
        ks = [projected("key", x, head, at) for at, x in keys]
        vs = [dense(p["value"], x)[head] for _, x in keys]
        if zero_slot:
            ks, vs = [*ks, np.zeros(len(head))], [*vs, np.zeros(len(head))]
        scores = np.array([q @ k for k in ks]) / (np.sqrt(len(head)) if scaled else 1)
        weights = np.exp(scores - scores.max())
        outputs.append(weights / weights.sum() @ np.array(vs))
    return dense(p["output"], np.concatenate(outputs))


def tower(shape, p, xs, sees):
    for layer in range(shape.layers):
        block = jax.tree.map(lambda x, layer=layer: x[layer], p["blocks"])
        normed = [norm(shape, block["attention_norm"], x) for x in xs]
        after = []
        for i, x in enumerate(xs):
            keys = [(j, normed[j]) for j in range(len(xs)) if sees(i, j)]
            options = (shape.heads, shape.zero_slot, True)
            x = x + attention(shape, block["attention"], normed[i], i, keys, *options)
            after.append(x + ffn(shape, block["ffn"], norm(shape, block["ffn_norm"], x)))
        xs = after
    return np.array(xs)


def towers(shape, params, tokens):
    """The forward and the backward states, before their last norms."""
    half = shape.width // 2
    xs = [params["embedding"][token] * np.sqrt(shape.width) for token in tokens]
    if shape.positions == "sinusoidal":
        rates = 10000 ** (-np.arange(half) / (half - 1))
        xs = [x + np.concatenate([np.sin(i * rates), np.cos(i * rates)]) for i, x in enumerate(xs)]
    forward = tower(shape, params["forward"], xs, lambda i, j: j <= i)
    return forward, tower(shape, params["backward"], xs, lambda i, j: j >= i)


def states(shape, params, tokens, masked=True):
    """The combination layer's output for one example, markers included."""
    params = jax.tree.map(lambda x: np.asarray(x, np.float64), params)
    forward, backward = (
        [norm(shape, params[name]["final_norm"], x) for x in xs]
        for name, xs in zip(("forward", "backward"), towers(shape, params, tokens), strict=True)
    )
    p, outputs = params["combination"], []
    for i in range(len(tokens)):
        left = forward[i - 1] if i > 0 else np.zeros(shape.width)
        right = backward[i + 1] if i + 1 < len(tokens) else np.zeros(shape.width)
        query = left + right if shape.query == "sum" else np.concatenate([left, right])
        if shape.query == "residual":
            query = dense(p["merge"], query)
        keys = [(j, x) for j, x in enumerate(forward) if j < i or not masked]
        keys += [(j, x) for j, x in enumerate(backward) if j > i or not masked]
        options = (shape.combination_heads or shape.heads, False, shape.scale_combination)
        x = attention(shape, p["attention"], query, i, keys, *options)
        if shape.query == "residual":
            x = x + query
        x = x + ffn(shape, p["ffn"], norm(shape, p["ffn_norm"], x))
        outputs.append(norm(shape, p["final_norm"], x) if shape.query == "residual" else x)
    return np.array(outputs)
