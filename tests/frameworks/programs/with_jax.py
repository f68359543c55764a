import jax
import jax.numpy as jnp
from script import run_steps, say, take_all

square = jnp.ones((64, 64))
say(on_gpu=square.device.platform == "gpu")


def matmul():
    (square @ square).block_until_ready()


def fill():
    def allocate(size):
        return jnp.ones(size // 4).block_until_ready()

    # Which of the two it raises depends on whether the computation had run before.
    _, total = take_all(allocate, (jax.errors.JaxRuntimeError, ValueError), [128])
    say(filled=total)


run_steps(globals())
