"""XGBoost's exact and histogram methods, with a thread for each CPU and with many more."""

import functools
import math
import os
from typing import Any

import numpy as np
import xgboost
from measure import measure, number, require


def main() -> None:
    random = np.random.default_rng(number("seed"))
    x = random.standard_normal((number("rows"), number("columns")), dtype=np.float32)
    label = x[:, 0] + x[:, 1] * x[:, 2] > 0
    cpus = len(os.sched_getaffinity(0))
    many = math.ceil(cpus * number("threads_percent") / 100)
    data = xgboost.DMatrix(x, label)

    def check(settings: dict[str, Any], model: Any) -> str:
        # Later versions silently use no more threads than there are CPUs. So count them, in mid-training.
        counts = [0]

        def count(*_: object) -> tuple[str, float]:
            counts.append(len(os.listdir("/proc/self/task")))
            return "threads", counts[-1]

        xgboost.train(settings, data, 2, evals=[(data, "all")], custom_metric=count, verbose_eval=False)
        require(max(counts) >= settings["nthread"], f"{settings['nthread']} threads, not {max(counts)}")
        accuracy = np.mean((model.predict(data) > 0.5) == label)
        require(accuracy > 0.7, f"an accuracy above 0.7, not {accuracy}")
        return f"{accuracy:.3f}"

    for suffix, threads in (("", cpus), ("_oversubscribed", many)):
        for method in ("exact", "hist"):
            settings = {"objective": "binary:logistic", "tree_method": method, "nthread": threads}
            train = functools.partial(xgboost.train, settings, data, number("trees"))
            measure(method + suffix, train, functools.partial(check, settings))
    print(f"@note threads {cpus}, and {many} when oversubscribed")


if __name__ == "__main__":
    main()
