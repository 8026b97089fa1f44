"""Which itemsets are wanted, as checked options."""

from collections.abc import Iterable
from typing import Any, Literal, NamedTuple, get_args

import pyarrow as pa
import pyarrow.compute as pc

from mpilb.api.options import check_whole, listed
from mpilb.errors import InputError
from mpilb.jobs.pfp.thresholds import Threshold

Kind = Literal["frequent", "closed", "maximal"]
Names = Any
"""One item or column, or a list of them."""

NO_LIMIT = 2**31
_MOST_TOP_K, _MOST_INCLUDED = 1_000_000, 64


class Query(NamedTuple):
    threshold: Threshold
    kind: Kind = "frequent"
    top_k: int = 0
    min_length: int = 1
    max_length: int = NO_LIMIT
    include: tuple[Any, ...] = ()
    exclude: tuple[Any, ...] = ()
    consequent: tuple[Any, ...] = ()

    @classmethod
    def of(
        cls,
        threshold: Threshold,
        kind: Kind | None = None,
        top_k: int | None = None,
        min_length: int | None = None,
        max_length: int | None = None,
        **items: Names,
    ) -> "Query":
        if kind not in (None, *get_args(Kind)):
            raise InputError(f"--kind must be one of {', '.join(get_args(Kind))}, not {kind!r}")
        if top_k is not None:
            check_whole(top_k, "--top-k", _MOST_TOP_K)
            if kind not in (None, "closed"):
                raise InputError(f"--top-k ranks closed itemsets, so it cannot be --kind {kind}")
        least = 1 if min_length is None else min_length
        check_whole(least, "--min-length", NO_LIMIT)
        most = NO_LIMIT if max_length is None else max_length
        check_whole(most, "--max-length", NO_LIMIT, least)
        named = {option: tuple(listed(names)) for option, names in items.items()}
        if len(named.get("include", ())) > _MOST_INCLUDED:
            raise InputError(f"--include can name at most {_MOST_INCLUDED} items")
        kind = "closed" if top_k else kind or "frequent"
        return cls(threshold, kind, int(top_k or 0), int(least), int(most), **named)

    def for_items_of(self, kind: pa.DataType) -> "Query":
        """With the items that it names as values of the input's type."""
        include, exclude, consequent = (
            tuple(dict.fromkeys(_as_item(name, kind, option) for name in names))
            for option, names in self.named.items()
        )
        if both := [name for name in include + consequent if name in exclude]:
            raise InputError(f"item '{both[0]}' is asked for, so --exclude cannot name it too")
        return self._replace(include=include, exclude=exclude, consequent=consequent)

    @property
    def named(self) -> dict[str, tuple[Any, ...]]:
        return {
            "--include": self.include,
            "--exclude": self.exclude,
            "--consequent": self.consequent,
        }

    @property
    def needs_whole_baskets(self) -> bool:
        """Prefixes cannot show whether a rarer item makes a set not closed, or not maximal."""
        return self.kind != "frequent"


def among(items: pa.Array, names: Iterable[Any]) -> pa.Array:
    return pc.is_in(items, value_set=pa.array(names, items.type))


def _as_item(name: Any, kind: pa.DataType, option: str) -> Any:
    try:
        return pa.scalar(name.strip() if isinstance(name, str) else name).cast(kind).as_py()
    except (pa.ArrowException, OverflowError):
        raise InputError(f"{option} {name} cannot be an item, as the items are {kind}") from None
