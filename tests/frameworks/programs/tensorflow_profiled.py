"""Leaves holes in TensorFlow's pool that its later, larger tensors do not fit into."""

import tensorflow as tf


def tensor_of(mebibytes):
    return tf.zeros((mebibytes, 1 << 18))


small = [tensor_of(100) for _ in range(12)]
del small[::2]
large = [tensor_of(200) for _ in range(5)]
