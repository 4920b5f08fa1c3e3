"""Neural networks with random weights in PyTorch, on the CPU, in seconds for each batch."""

from collections.abc import Callable
from typing import Any

import torch
from measure import measure, number, require, wanted
from torch import nn

Case = tuple[Callable[[], Any], Callable[[Any], object]]


def wide(units: int) -> int:
    return max(1, units // number("narrow"))


def alexnet() -> Any:
    layers, channels = [], 3
    for width, kernel, stride, padding, pool in (
        (64, 11, 4, 2, True),
        (192, 5, 1, 2, True),
        (384, 3, 1, 1, False),
        (256, 3, 1, 1, False),
        (256, 3, 1, 1, True),
    ):
        layers += [nn.Conv2d(channels, wide(width), kernel, stride, padding), nn.ReLU()]
        layers += [nn.MaxPool2d(3, 2)] * pool
        channels = wide(width)
    hidden = wide(4096)
    layers += [
        nn.Flatten(),
        nn.Linear(channels * 36, hidden),
        nn.ReLU(),
        nn.Linear(hidden, hidden),
        nn.ReLU(),
    ]
    return nn.Sequential(*layers, nn.Linear(hidden, 1000))


def mnist() -> Any:
    return nn.Sequential(
        *(nn.Conv2d(1, wide(32), 5, padding=2), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(wide(32), wide(64), 5, padding=2), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(wide(64) * 49, wide(1024)), nn.ReLU(), nn.Linear(wide(1024), 10)),
    )


def stack(layer: Callable[[], Any]) -> Any:
    return nn.Sequential(*(part for _ in range(4) for part in (layer(), nn.ReLU())))


def summary(tensor: Any) -> str:
    norm = float(tensor.double().norm())
    require(0 < norm < float("inf"), "numbers that are finite and not all zero")
    # Rounded, because the order of the sums depends on the CPU and on the number of threads.
    return f"{norm:.2e}"


def inference(model: Any, *shape: int) -> Case:
    batch = torch.randn(number("batch"), *shape)

    def run(inputs: Any = batch) -> Any:
        with torch.no_grad():
            output = model(inputs)
        return output[0] if isinstance(model, nn.LSTM) else output

    def check(output: Any) -> str:
        alone = run(batch[-1:])[0]
        require(
            torch.allclose(output[-1], alone, rtol=1e-3, atol=1e-4), "the same output alone as in a batch"
        )
        return summary(output)

    return run, check


def training(model: Any, *shape: int) -> Case:
    """A forward and a backward pass. The weights stay as they are, so that every sample does the same."""
    batch, labels = torch.randn(number("batch"), *shape), torch.randint(10, (number("batch"),))

    def run() -> Any:
        model.zero_grad(set_to_none=True)
        loss = nn.functional.cross_entropy(model(batch), labels)
        loss.backward()
        return loss.detach()

    def check(loss: Any) -> str:
        gradient = summary(model[0].weight.grad)
        with torch.no_grad():
            for weights in model.parameters():
                weights -= 0.001 * weights.grad
            after = nn.functional.cross_entropy(model(batch), labels)
        require(after < loss, "a step down the gradient to lower the loss")
        return gradient

    return run, check


def main() -> None:
    units, filters, cells = wide(4096), wide(128), wide(512)
    cases: dict[str, Callable[[], Case]] = {
        "alexnet_forward": lambda: inference(alexnet(), 3, 224, 224),
        "alexnet_backward": lambda: training(alexnet(), 3, 224, 224),
        "mnist": lambda: training(mnist(), 1, 28, 28),
        "dense": lambda: inference(stack(lambda: nn.Linear(units, units)), units),
        "convolution": lambda: inference(stack(lambda: nn.Conv2d(filters, filters, 3)), filters, 56, 56),
        "lstm": lambda: inference(nn.LSTM(cells, cells, 2, batch_first=True), 100, cells),
    }
    for metric, case in cases.items():
        if wanted(metric):
            torch.manual_seed(number("seed"))
            measure(metric, *case())


if __name__ == "__main__":
    main()
