"""The price of a European call option, from random paths. Path number `k` is the same on any grid and any card."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

import kt
from kt import simt


@dataclass(frozen=True)
class Option:
    spot: float
    strike: float
    rate: float
    volatility: float
    years: float

    def payoff(self, draw: float) -> float:
        """What it is worth today, if the market moves by `draw` standard deviations."""
        drift = (self.rate - self.volatility * self.volatility / 2) * self.years
        price = self.spot * math.exp(drift + self.volatility * math.sqrt(self.years) * draw)
        return max(price - self.strike, 0.0) * math.exp(-self.rate * self.years)


@kt.transpile(block=128)
def price(option: Option, seed: int, paths: int, mean: kt.Out[kt.float64, Literal[1]]) -> None:
    total = 0.0
    for path in range(simt.index(), paths, simt.grid_dim() * simt.block_dim()):
        total += kt.float64(option.payoff(kt.random.normal(seed, path)))

    total = simt.warp_sum(total)
    if simt.lane() == 0:
        simt.atomic_add(mean, 0, total / paths)


def main() -> None:
    option, paths = Option(spot=100.0, strike=105.0, rate=0.03, volatility=0.2, years=1.0), 400_000
    mean = np.zeros(1)
    price[16](option, 2024, paths, mean)

    draws, weights = np.polynomial.hermite_e.hermegauss(301)
    payoffs, weights = np.array([option.payoff(draw) for draw in draws]), weights / weights.sum()
    exact = weights @ payoffs
    standard_error = math.sqrt(weights @ (payoffs - exact) ** 2 / paths)
    np.testing.assert_allclose(mean[0], exact, atol=4 * standard_error)
    print(f"price of {mean[0]:.2f} from {paths} paths matches NumPy's quadrature, {exact:.2f}")


if __name__ == "__main__":
    main()
