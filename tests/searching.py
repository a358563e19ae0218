"""Models with known faults, for the tests of searches from Python."""

import numpy as np
from support import f32, i64, model, normal

WIDTH = 32  # A weight of this size is too large to travel inside its graph.
LARGE = {"x": np.where(np.arange(8) == 3, 5, normal(2, 8) / 4).astype(np.float32)}


def net():
    """Gives the inputs."""
    model(
        f"""(float[N,{WIDTH}] x) => (float[N,{WIDTH}] y) {{
          [first] a = MatMul(x, w0) [bias] b = Add(a, b0) [act] c = LeakyRelu<alpha=0.1>(b)
          [second] d = MatMul(c, w1) [skip] e = Add(d, c) [squash] f = Tanh(e)
          [last] y = Softmax(f) }}""",
        w0=normal(WIDTH, WIDTH) / 4,
        b0=normal(WIDTH),
        w1=normal(WIDTH, WIDTH, seed=1) / 8,
    )
    return {"x": normal(4, WIDTH)}


def squares():
    """On LARGE, 'square' and 'mean' overflow float16."""
    model(
        """(float[2,8] x) => (float[2,8] y) { [scale] a = Mul(x, k) [square] b = Mul(a, a)
          [mean] c = ReduceMean(b, last) [root] d = Sqrt(c) [divide] e = Div(a, d)
          [out] y = Tanh(e) }""",
        k=f32(100),
        last=i64(-1),
    )


def planted(*faults):
    return "planted:" + ",".join(f"plant={fault}" for fault in faults)


def lacks_leaky_relu(candidate):
    with open(candidate, "rb") as file:
        return b"LeakyRelu" not in file.read()
