"""Dense kernels of NumPy and SciPy, in GFLOPS by the textbook operation counts."""

import math

import numpy as np
import scipy.linalg
from measure import measure, number, require
from numpy.typing import NDArray

Array = NDArray[np.float64]


def agrees(found: Array, expected: Array) -> str:
    require(np.allclose(found, expected, rtol=1e-6, atol=1e-6), "a result that gives back its input")
    # Rounded, because the order of the sums depends on the CPU and on the number of threads.
    return f"{np.linalg.norm(found):.6g}"


def main() -> None:
    random = np.random.default_rng(number("seed"))
    n, points = number("size"), number("fft_size")
    a, b = random.standard_normal((2, n, n))
    signal = random.standard_normal(points)
    # Factors are checked on one vector, which costs far less than multiplying them out.
    x = random.standard_normal(n)
    cube = n**3 / 1e9
    measure("dot", lambda: a @ b, lambda c: agrees(c @ x, a @ (b @ x)), 2 * cube)
    fft_work = 2.5 * points * math.log2(points) / 1e9
    measure("fft", lambda: np.fft.rfft(signal), lambda f: agrees(np.fft.irfft(f, points), signal), fft_work)
    measure("svd", lambda: np.linalg.svd(a), lambda f: agrees(f.U @ (f.S * (f.Vh @ x)), a @ x), 21 * cube)
    measure(
        "lu",
        lambda: scipy.linalg.lu_factor(a),
        lambda f: agrees(scipy.linalg.lu_solve(f, a @ x), x),
        cube * 2 / 3,
    )
    measure("qr", lambda: np.linalg.qr(a), lambda f: agrees(f.Q @ (f.R @ x), a @ x), cube * 8 / 3)


if __name__ == "__main__":
    main()
