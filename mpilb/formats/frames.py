"""Tables in the caller's memory, which reach the workers as a temporary Arrow file."""

import os
import shutil
import sys
import tempfile
import weakref
from typing import Any

import pyarrow as pa

from mpilb.allocation import spans_hosts
from mpilb.errors import InputError
from mpilb.formats.files import find_files

_BATCH_ROWS = 1 << 17


def is_frame(value: object) -> bool:
    """Whether this is a pandas, Polars or Arrow table, or anything else that yields batches."""
    return hasattr(value, "__arrow_c_stream__")


def to_table(frame: Any) -> pa.Table:
    """A pandas index becomes a column if it has a name."""
    pandas = sys.modules.get("pandas")
    try:
        if pandas and isinstance(frame, pandas.DataFrame):
            named = any(name is not None for name in frame.index.names if name not in frame)
            sparse = {
                name: dtype.subtype
                for name, dtype in frame.dtypes.items()
                if isinstance(dtype, pandas.SparseDtype)
            }
            dense = frame.astype(sparse) if sparse else frame
            return pa.Table.from_pandas(dense.rename(columns=str), preserve_index=named)
        return pa.table(frame)
    except (pa.ArrowException, TypeError, ValueError, OverflowError) as error:
        cause = "; ".join(map(str, error.args))
        raise InputError(f"the table cannot be read: {cause}") from None


class Spooled:
    """The file lasts as long as this object does in the process that made it."""

    def __init__(self, table: pa.Table) -> None:
        # Workers on other hosts are expected to share the current folder.
        folder = tempfile.mkdtemp(prefix=".mpilb-", dir=os.getcwd() if spans_hosts() else None)
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        path = os.path.join(folder, "table.arrow")
        with pa.OSFile(path, "w") as file, pa.ipc.new_file(file, table.schema) as writer:
            writer.write_table(table.unify_dictionaries(), _BATCH_ROWS)
        [self.file] = find_files(path)
