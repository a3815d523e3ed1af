"""Times read_table against pandas.read_csv on a wide and a long CSV file.

python -m benchmarks.tables
"""

import tempfile
import timeit
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from pipeline.data.table import read_table

SHAPES = ((200, 1000), (200, 4000), (200_000, 10))


def main() -> None:
    print("rows x columns | read_table (s) | pandas.read_csv (s) | ratio")
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "table.csv"
        for shape in SHAPES:
            frame = pd.DataFrame(np.random.default_rng(0).normal(size=shape)).add_prefix("c")
            frame.to_csv(path, index=False, float_format="%.4f")
            readers = (partial(read_table, path=str(path), target="c0"), partial(pd.read_csv, path))
            own, reference = (min(timeit.repeat(reader, number=1, repeat=7)) for reader in readers)
            print(f"{shape[0]:,} x {shape[1]:,} | {own:.3f} | {reference:.3f} | {own / reference:.1f}")


if __name__ == "__main__":
    main()
