"""One step of gravity between all pairs of bodies, which pass through shared memory a block's worth at a time."""

from typing import Literal, TypeVar

import numpy as np

import kt
from kt import simt

N = TypeVar("N")
THREADS = 256
SOFTENING = 0.01


@kt.transpile(block=THREADS)
def step(bodies: kt.In[kt.float32, N, Literal[4]], velocity: kt.Disjoint[kt.float32, N, Literal[3]], dt: float) -> None:
    """Each row of `bodies` is a position and a mass."""
    others = simt.shared((THREADS, 4), kt.float32)
    i, t, n = simt.index(), simt.thread_idx(), bodies.shape[0]
    x, y, z, _ = simt.load_vector(bodies, (min(i, n - 1), 0))

    ax = ay = az = 0.0
    for first in range(0, n, THREADS):
        if first + t < n:
            simt.store_vector(others, (t, 0), simt.load_vector(bodies, (first + t, 0)))
        else:
            simt.store_vector(others, (t, 0), (0.0, 0.0, 0.0, 0.0))  # no mass, so no pull
        simt.sync()

        for j in range(THREADS):
            dx, dy, dz = others[j, 0] - x, others[j, 1] - y, others[j, 2] - z
            inverse = kt.rsqrt(dx * dx + dy * dy + dz * dz + SOFTENING)
            pull = others[j, 3] * inverse * inverse * inverse
            ax += pull * dx
            ay += pull * dy
            az += pull * dz
        simt.sync()

    velocity[i, 0] += dt * ax
    velocity[i, 1] += dt * ay
    velocity[i, 2] += dt * az


def main() -> None:
    random = np.random.default_rng(0)
    bodies = random.random((300, 4), np.float32)
    velocity = random.random((300, 3), np.float32)
    apart = bodies[None, :, :3].astype(np.float64) - bodies[:, None, :3]
    pulls = bodies[:, 3] * ((apart**2).sum(axis=2) + SOFTENING) ** -1.5
    expected = velocity + 0.001 * (pulls[:, :, None] * apart).sum(axis=1)
    step.over(len(bodies))(bodies, velocity, 0.001)

    np.testing.assert_allclose(velocity, expected, atol=1e-5)
    print(f"step of {len(bodies)} bodies matches NumPy")


if __name__ == "__main__":
    main()
