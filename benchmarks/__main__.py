"""Time jaxlin beside its peers and print Markdown tables: python -m benchmarks [suite ...]

A suite is a module of benchmarks/suites with either `cases(dtype)`, which yields `harness.Case`s, or
`main()`, which prints its own table.
"""

import argparse
import importlib
import pkgutil
import warnings
from itertools import groupby
from statistics import geometric_mean

import jax

from benchmarks import harness, suites


def table(cases, dtype, only):
    print("| Work | Data | First call, s | Warm, ms | Fastest peer | Peer, ms | Ratio |\n" + "|---" * 7 + "|")
    chosen = (case for case in cases if only in f"{case.work} {case.data}")
    for work, group in groupby(chosen, lambda case: case.work):
        ratios = []
        for row in map(harness.measure, group):
            ratios.append(row["ratio"])
            times = f"{row['first']:.2f} | {row['ours'] * 1e3:.4g} | {row['peer']} | {row['theirs'] * 1e3:.4g}"
            print(f"| {work} | {row['data']} {dtype} | {times} | {row['ratio']:.2f} |", flush=True)
        print(f"| **{work}** | geometric mean, {dtype} | | | | | **{geometric_mean(ratios):.2f}** |")


names = [module.name for module in pkgutil.iter_modules(suites.__path__)]
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("suites", nargs="*", default=names, help=f"any of {', '.join(names)}")
parser.add_argument("--dtype", nargs="+", default=["float32", "float64"], choices=["float32", "float64"])
parser.add_argument("--only", default="", help="time only the cases whose row contains this text")
arguments = parser.parse_args()

warnings.simplefilter("ignore")  # Peers warn of the tolerances that are tried on them.
for name in arguments.suites:
    suite = importlib.import_module(f"benchmarks.suites.{name}")
    print(f"\n## {name} (JAX {jax.__version__})\n")
    if hasattr(suite, "main"):
        suite.main()
        continue
    for dtype in arguments.dtype:
        with jax.enable_x64(dtype == "float64"):
            table(suite.cases(dtype), dtype, arguments.only)
        print()
