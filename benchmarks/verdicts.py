"""Does `trust` imply right? Judges fits of the ten reference posteriors, each with no other fit beside it.

python -m benchmarks.verdicts [--seeds 5] [--verbose] [model ...]
"""

import argparse
import sys
import time
from collections import Counter
from typing import Any

import pipeline
from benchmarks import workloads
from benchmarks.models import in_pyro

METHODS: dict[str, dict[str, Any]] = {
    "NUTS": {"method": "nuts"},
    "starved NUTS": {"method": "nuts", "warmup": 10, "draws": 20},
    "AutoNormal": {"method": "svi"},
    "full rank": {"method": "svi", "guide": "full_rank"},
}


def judge(name: str, method: str, seed: int, *, verbose: bool) -> Counter[str]:
    began = time.perf_counter()
    fit = pipeline.fit(getattr(in_pyro, name), workloads.load_data(name), seed=seed, **METHODS[method])
    mistakes, trusted = workloads.mistakes(name, fit.draws), fit.verdict.status == "trust"
    if verbose:
        print(f"{name}, {method}, seed {seed}, {time.perf_counter() - began:.1f} s:", file=sys.stderr)
        print(f"  {'; '.join(mistakes[:2]) or 'right'}\n  {fit.verdict}", file=sys.stderr)
    right = int(not mistakes)
    return Counter(fits=1, right=right, trusted=trusted * right, wrong=trusted * (1 - right))


def cell(count: Counter[str]) -> str:
    wrong = f", {count['wrong']} WRONGLY TRUSTED" if count["wrong"] else ""
    return f"{count['trusted']} of {count['right']}{wrong}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(workloads.POSTERIORDB))
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--verbose", action="store_true", help="print each fit's mistakes and verdict")
    options = parser.parse_args()

    totals: dict[str, Counter[str]] = {method: Counter() for method in options.methods}
    print(f"| trusted of right | {' | '.join(totals)} |\n|{'---|' * (len(totals) + 1)}")
    for name in options.models:
        cells = []
        for method, total in totals.items():
            fits = (judge(name, method, seed, verbose=options.verbose) for seed in range(options.seeds))
            count: Counter[str] = sum(fits, Counter())
            total.update(count)
            cells.append(cell(count))
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
    print(f"| all | {' | '.join(map(cell, totals.values()))} |")
    overall: Counter[str] = sum(totals.values(), Counter())
    print(
        f"\n{overall['wrong']} of {overall['fits'] - overall['right']} wrong fits are trusted, and "
        f"{overall['trusted']} of {overall['right']} right ones."
    )
    return int(overall["wrong"] > 0 or overall["trusted"] < 0.8 * overall["right"])


if __name__ == "__main__":
    sys.exit(main())
