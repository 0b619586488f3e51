"""The defaults on a few hundred real tables, with x64 off, judged in float64: each fit is right, or refused truly."""

from benchmarks import judges, r_datasets


def main():
    tables = {name: r_datasets.load(name) for name in r_datasets.names()}
    print(judges.HEADER)
    for fit in r_datasets.FITS:
        print(judges.table_row(fit, r_datasets.verdicts(fit, tables)), flush=True)
