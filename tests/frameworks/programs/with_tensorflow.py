import tensorflow as tf
from script import run_steps, say, take_all

tf.config.set_soft_device_placement(False)


def matmul():
    tf.matmul(square, square).numpy()


def conv():
    tf.nn.conv2d(tf.ones((1, 32, 32, 3)), tf.ones((3, 3, 3, 8)), 1, "SAME").numpy()


def fill():
    _, total = take_all(lambda size: tf.ones(size // 4), tf.errors.ResourceExhaustedError, [128])
    say(filled=total)


with tf.device("/GPU:0"):
    square = tf.ones((64, 64))
    say(on_gpu=square.device.endswith("GPU:0"))
    run_steps(globals())
