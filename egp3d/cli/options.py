"""Options that several commands share."""

import math
from typing import Annotated

from typer import Option

from egp3d.errors import InputError

ModelOption = Annotated[
    str, Option("--model", metavar="NAME|FILE", help="live, eva, field, or a file from `egp3d train`.")
]
DeviceOption = Annotated[
    str | None, Option("--device", metavar="NAME", help="cpu, cuda, cuda:N or mps. [default: the best there is]")
]
ModeOption = Annotated[
    str | None, Option("--mode", metavar="WxH+WxH@FPS", help="A camera's depth size, colour size and rate.")
]
RatesOption = Annotated[list[int] | None, Option("--rate", metavar="4|16", help="[default: both]")]
JsonOption = Annotated[bool, Option("--json", help="Print JSON instead of a table.")]


def parse_numbers(option: str, text: str, example: str) -> list[float]:
    """Parse the comma-separated value `text` of `option`, which must hold as many numbers as `example`."""
    try:
        numbers = [float(number) for number in text.replace(",", " ").replace(";", " ").split()]
    except ValueError:
        numbers = []
    expected_count = example.count(",") + 1
    if len(numbers) != expected_count or not all(map(math.isfinite, numbers)):
        count_word = {2: "two", 3: "three", 4: "four"}.get(expected_count, expected_count)
        raise InputError(f"{option} is {text!r}. Give {count_word} numbers, such as {example}.")
    return numbers


def resolve_rates(requested_rates: list[int] | None) -> list[int]:
    """Validate the values of --rate, and return them sorted. The default is every rate of the grid models."""
    from egp3d.models.live.config import SCALES
    from egp3d.models.live.model import check_rate

    return sorted(set(map(check_rate, requested_rates or SCALES)))
