"""pandas.read_csv on a wide, mostly empty table: `write` makes the file, `read` is measured."""

import io
import json
import sys
import time
from pathlib import Path

import numpy as np
from measure import number, require

TABLE, EXPECTED = Path("table.csv"), Path("expected.json")
DISTINCT_ROWS = 2000


def write() -> None:
    """Rows are drawn from a pool, since formatting each afresh would take minutes of every boot."""
    random = np.random.default_rng(number("seed"))
    rows, columns = number("rows"), number("columns")
    pool = random.integers(-999, 1000, (min(rows, DISTINCT_ROWS), columns))
    present = random.integers(100, size=pool.shape) >= number("missing_percent")
    texts = np.array([f"{value / 1000:.3f}" for value in range(-999, 1000)] + [""], dtype=object)
    lines = [",".join(row) + "\n" for row in texts[np.where(present, pool + 999, -1)]]
    order = random.integers(len(pool), size=rows)
    with TABLE.open("w") as table:
        table.write(",".join(f"c{column}" for column in range(columns)) + "\n")
        table.writelines(lines[row] for row in order)
    uses = np.bincount(order, minlength=len(pool))
    EXPECTED.write_text(
        json.dumps([int(uses @ present.sum(axis=1)), int(uses @ (pool * present).sum(axis=1))])
    )


def read() -> None:
    import pandas  # not needed for writing, and slow to load

    with TABLE.open() as table:  # loads the parser's code
        pandas.read_csv(io.StringIO(table.readline() + table.readline()))
    start = time.perf_counter()
    frame = pandas.read_csv(TABLE, dtype="float32")
    print("@metric read_csv", time.perf_counter() - start)
    found = [0, 0]
    for column in (frame[name].to_numpy() for name in frame):
        values = np.rint(column[~np.isnan(column)] * 1000).astype(np.int64)
        found = [found[0] + len(values), found[1] + int(values.sum())]
    require(frame.shape == (number("rows"), number("columns")), "every row and column")
    require(found == json.loads(EXPECTED.read_text()), "the count and the sum of the values written")
    print("@digest", *found)


if __name__ == "__main__":
    {"write": write, "read": read}[sys.argv[1]]()
