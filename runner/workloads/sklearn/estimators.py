"""Five of scikit-learn's estimators, on generated data whose structure they have to find."""

from typing import Any

import numpy as np
from measure import measure, number, require
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neighbors import KNeighborsClassifier

GROUPS = 8


def good(score: float) -> str:
    require(score > 0.9, f"a score above 0.9, not {score}")
    return f"{score:.3f}"


def main() -> None:
    seed, rows, columns, subset = map(number, ("seed", "rows", "columns", "subset"))
    random = np.random.default_rng(seed)
    # Well separated groups, and a target that is linear in the columns but for some noise.
    group = random.integers(GROUPS, size=rows)
    x = random.standard_normal((rows, columns))
    x += 5 * random.standard_normal((GROUPS, columns))[group]
    y = x @ random.standard_normal(columns) + random.standard_normal(rows)
    above = y > np.median(y)
    few, their_group = x[:subset], group[:subset]

    def neighbours() -> Any:
        return KNeighborsClassifier().fit(few[::2], their_group[::2]).predict(few[1::2])

    pca = PCA(GROUPS, svd_solver="full")
    measure("pca", lambda: pca.fit(x), lambda model: good(model.explained_variance_ratio_.sum()))
    measure("linear_regression", lambda: LinearRegression().fit(x, y), lambda model: good(model.score(x, y)))
    logistic = LogisticRegression(max_iter=1000)
    measure("logistic_regression", lambda: logistic.fit(x, above), lambda model: good(model.score(x, above)))
    measure("knn", neighbours, lambda found: good(np.mean(found == their_group[1::2])))
    kmeans = KMeans(GROUPS, n_init=10, random_state=seed)
    spread = few.var(axis=0).sum() * len(few)
    measure("kmeans", lambda: kmeans.fit(few), lambda model: good(1 - model.inertia_ / spread))


if __name__ == "__main__":
    main()
