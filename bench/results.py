"""What a run measures, and the ratios that follow from it. A ratio is a speed: above 1, kt is the faster."""

import statistics
from dataclasses import dataclass, field

from bench.candidates import KT, KT_MMA_SYNC, KT_SIDES, KT_UNCHECKED


@dataclass
class Variant:
    side: str
    variant: str
    fault: str = ""  # why it was not timed
    rounds_ms: list[float] = field(default_factory=list)
    build: dict[str, int | str] = field(default_factory=dict)  # kt's only: registers, spills, tiers

    @property
    def ms(self) -> float:
        return statistics.median(self.rounds_ms)


@dataclass
class Result:
    name: str
    group: str
    unit: str
    work: float  # in that unit, times one second
    variants: list[Variant]

    def rate(self, variant: Variant) -> float:
        return self.work / variant.ms * 1e3

    def best(self) -> dict[str, Variant]:
        """Return the fastest variant of each side that has a working one."""
        timed = [variant for variant in self.variants if variant.rounds_ms and not variant.fault]
        sides = dict.fromkeys(variant.side for variant in timed)
        return {side: min((v for v in timed if v.side == side), key=lambda v: v.ms) for side in sides}

    def ratios(self) -> dict[str, float]:
        ms = {side: variant.ms for side, variant in self.best().items()}
        peers = {side: time for side, time in ms.items() if side not in KT_SIDES}
        if self.group in ("memory", "decoding") and peers:
            peers["best"] = min(peers.values())
        ratios = {f"kt/{side}": time / ms[KT] for side, time in peers.items()} if KT in ms else {}
        if KT_MMA_SYNC in ms and "flash" in ms:
            ratios["mma.sync/flash"] = ms["flash"] / ms[KT_MMA_SYNC]
        if KT_UNCHECKED in ms:
            ratios |= {f"unchecked/{side}": time / ms[KT_UNCHECKED] for side, time in peers.items()}
        return ratios


def geometric_means(results: list[Result]) -> dict[str, dict[str, float]]:
    """Return, for each group, the mean of each ratio that all its problems have. A failure thus leaves no mean."""
    means = {}
    for group in dict.fromkeys(result.group for result in results):
        rows = [result.ratios() for result in results if result.group == group]
        shared = [name for name in rows[0] if all(name in row for row in rows)]
        if len(rows) > 1 and shared:
            means[group] = {name: statistics.geometric_mean(row[name] for row in rows) for name in shared}
    return means
