import cupy
from script import MiB, run_steps, say, take_all

held = []
square = cupy.empty((64, 64))
say(on_gpu=square.device.id == 0, total=square.device.mem_info[1])


def fill():
    blocks, total = take_all(cupy.cuda.alloc, cupy.cuda.memory.OutOfMemoryError, [256, 16])
    held.extend(blocks)
    say(filled=total)


def hold(size):
    held.append(cupy.cuda.alloc(size * MiB))


def cache(size):
    cupy.cuda.alloc(size * MiB)


def drop():
    held.clear()


def matmul():
    cupy.dot(square, square)


run_steps(globals())
