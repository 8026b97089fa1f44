"""Thresholds as exact fractions, since a float can put an itemset on the wrong side of one."""

import math
import re
from decimal import Decimal
from fractions import Fraction
from typing import NamedTuple

from mpilb.api.options import check_whole
from mpilb.errors import InputError

Share = str | float | Fraction | Decimal

_MOST_LIFT = 2**63
_NUMBER = re.compile(r"(\d{1,40}\.?\d{0,60}|\.\d{1,60})(e[-+]?\d{1,3})?|\d{1,60}/[1-9]\d{0,60}")


def parse_lift(lift: Share) -> Fraction:
    text = str(lift).strip().lower()
    if not _NUMBER.fullmatch(text) or Fraction(text) > _MOST_LIFT:
        raise InputError(f"--min-lift must be a number of at least 0, such as 1.5, not '{lift}'")
    return Fraction(text)


def parse_share(share: Share, option: str) -> Fraction:
    """A fraction in (0, 1], or a percentage. A float means its shortest decimal form."""
    text = str(share).strip().lower()
    number = text.removesuffix("%").rstrip()
    value = (
        Fraction(number) / (100 if text.endswith("%") else 1) if _NUMBER.fullmatch(number) else 0
    )
    if not 0 < value <= 1:
        raise InputError(
            f"{option} must be a fraction above 0 and at most 1, such as 0.01, "
            f"or a percentage, such as 1%, not '{share}'"
        )
    return Fraction(value)


class Threshold(NamedTuple):
    share: Fraction
    least: int

    @classmethod
    def of(cls, min_support: Share | None, min_count: int | None) -> "Threshold":
        if min_support is not None and min_count is None:
            return cls(parse_share(min_support, "--min-support"), 1)
        if min_count is not None and min_support is None:
            check_whole(min_count, "--min-count")
            return cls(Fraction(0), int(min_count))
        raise InputError("give exactly one of --min-support and --min-count")

    def min_count(self, baskets: int) -> int:
        return max(math.ceil(self.share * baskets), self.least)
