"""Make convnet.pb, a small frozen TensorFlow graph, and convnet.onnx, its conversion.

Needs tensorflow-cpu 2.22.1 and tf2onnx 1.17.0. The weights are random.
"""

import subprocess
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

random = np.random.default_rng(0)
SHAPES = {"conv1": (3, 3, 3, 4), "conv2": (3, 3, 4, 6), "dense": (6, 10)}
KERNELS = {name: tf.Variable(random.normal(0, 0.3, s).astype("f")) for name, s in SHAPES.items()}
BIASES = {name: tf.Variable(random.normal(0, 0.3, s[-1]).astype("f")) for name, s in SHAPES.items()}


def convolve(name: str, x: tf.Tensor) -> tf.Tensor:
    with tf.name_scope(name):
        return tf.nn.relu(tf.nn.bias_add(tf.nn.conv2d(x, KERNELS[name], 1, "SAME"), BIASES[name]))


def network(images: tf.Tensor) -> tf.Tensor:
    x = tf.nn.max_pool2d(convolve("conv1", images), 2, 2, "VALID", name="pool")
    x = tf.reduce_mean(convolve("conv2", x), axis=[1, 2], name="mean")
    with tf.name_scope("dense"):
        return tf.nn.softmax(tf.matmul(x, KERNELS["dense"]) + BIASES["dense"])


if __name__ == "__main__":
    traced = tf.function(network).get_concrete_function(tf.TensorSpec([None, 12, 12, 3]))
    frozen = convert_variables_to_constants_v2(traced).graph.as_graph_def()
    frozen.ClearField("debug_info")
    folder = Path(__file__).parent
    (folder / "convnet.pb").write_bytes(frozen.SerializeToString(deterministic=True))
    flags = "--graphdef convnet.pb --inputs images:0 --outputs Identity:0 --output convnet.onnx"
    subprocess.run(
        [sys.executable, "-m", "tf2onnx.convert", *flags.split()], cwd=folder, check=True
    )
