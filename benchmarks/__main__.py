"""Time jaxlin beside its peers, and write the tables to docs/results.md: python -m benchmarks [suite ...]

A suite is a module of benchmarks/suites with either `cases(dtype)`, which yields `harness.Case`s, or
`main()`, which prints its own table. A run replaces only the sections that it measured.
"""

import argparse
import contextlib
import importlib
import io
import os
import pkgutil
import re
import sys
import tempfile
import warnings
from itertools import groupby
from pathlib import Path
from statistics import geometric_mean

import jax

from benchmarks import harness, suites

RESULTS = Path(__file__).parents[1] / "docs" / "results.md"
PREFACE = (
    "# Benchmark results\n\n`python -m benchmarks` writes this file. [Benchmarks](benchmarks.md) has the method.\n"
)


class Echo(io.StringIO):
    """Keeps what is printed, and shows it too."""

    def write(self, text):
        print(text, end="", file=sys.__stdout__, flush=True)
        return super().write(text)


def table(cases, only):
    print("| Work | Data | Warm, ms | Fastest peer | Peer, ms | Ratio |\n" + "|---" * 6 + "|")
    chosen = (case for case in cases if only in f"{case.work} {case.data}")
    for work, group in groupby(chosen, lambda case: case.work):
        ratios = []
        for row in map(harness.measure, group):
            ratios.append(row["ratio"])
            times = f"{row['ours'] * 1e3:.3g} | {row['peer']} | {row['theirs'] * 1e3:.3g}"
            print(f"| {work} | {row['data']} | {times} | {harness.ratio_text(row['ratio'])} |")
        print(f"| {work} | geometric mean | | | | {harness.ratio_text(geometric_mean(ratios))} |")


@contextlib.contextmanager
def section(title, keep):
    print(f"\n## {title}\n")
    with contextlib.redirect_stdout(Echo()) as text:
        yield
    if keep:
        parts = re.split(r"\n## (.*)\n\n", RESULTS.read_text("utf-8") if RESULTS.exists() else "")
        sections = dict(zip(parts[1::2], parts[2::2])) | {title: text.getvalue()}
        RESULTS.write_text(PREFACE + "".join(f"\n## {t}\n\n{body}" for t, body in sorted(sections.items())), "utf-8")


def main():
    names = [module.name for module in pkgutil.iter_modules(suites.__path__)]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", default=names, help=f"any of {', '.join(names)}")
    parser.add_argument("--dtype", nargs="+", default=["float32", "float64"], choices=["float32", "float64"])
    parser.add_argument("--only", default="", help="time only the cases whose row contains this, and write nothing")
    arguments = parser.parse_args()

    warnings.simplefilter("ignore")  # Peers warn of the tolerances that are tried on them.
    for name in arguments.suites:
        suite = importlib.import_module(f"benchmarks.suites.{name}")
        if hasattr(suite, "main"):
            with section(f"{name}, JAX {jax.__version__}", keep=True):
                suite.main()
            continue
        for dtype in arguments.dtype:
            with section(f"{name}, JAX {jax.__version__}, {dtype} input", keep=not arguments.only):
                table(suite.cases(dtype), arguments.only)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as store:
        os.environ.setdefault("JAXLIN_CACHE_DIR", store)
        main()
