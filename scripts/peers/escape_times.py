"""The Mandelbrot iteration in eager PyTorch: in place, and dropping the pixels that have escaped."""

import torch
from torch import Tensor

# On the CPU, each thread's share of a tile stays in its cache.
PIXELS_PER_THREAD = 1 << 16
# Escaped pixels are dropped after this many iterations, and again whenever the total has grown by this factor.
FIRST_ROUND, GROWTH = 8, 4


def _iterate(state: Tensor, iterations: int) -> None:
    """`state` holds c, z and the count so far. Once |z| has reached 2 it stays there, or becomes NaN."""
    real, imaginary, x, y, counts = state
    spare = torch.empty_like(x)
    for _ in range(iterations):
        torch.addcmul(real, y, y, value=-1, out=spare)
        torch.addcmul(imaginary, x, y, value=2, out=y)
        torch.addcmul(spare, x, x, out=x)
        counts.add_(torch.mul(x, x, out=spare).addcmul_(y, y).lt_(4))


def _tile(real: Tensor, imaginary: Tensor, iterations: int, counts: Tensor) -> None:
    state = real.new_zeros(5, len(imaginary), len(real))
    state[0], state[1] = real, imaginary[:, None]
    state, counts = state.flatten(1), counts.view(-1)
    done = min(FIRST_ROUND, iterations)
    _iterate(state, done)
    counts.copy_(state[-1])
    pixels = None
    while done < iterations:
        # This waits for the device, so it is done seldom.
        inside = (state[-1] == done).nonzero()[:, 0]
        if not len(inside):
            return
        state, pixels = state.gather(1, inside.expand(5, -1)), inside if pixels is None else pixels[inside]
        more = min(done * GROWTH, iterations) - done
        _iterate(state, more)
        counts.index_copy_(0, pixels, state[-1].int())
        done += more


@torch.inference_mode()
def escape_times(real: Tensor, imaginary: Tensor, iterations: int, counts: Tensor) -> None:
    """Fills `counts`, which has a row for each imaginary part. f32 counts exactly to mandel's most iterations."""
    rows = -(-PIXELS_PER_THREAD * torch.get_num_threads() // len(real)) if real.is_cpu else len(imaginary)
    for parts, tile in zip(imaginary.split(rows), counts.split(rows), strict=True):
        _tile(real, parts, iterations, tile)
