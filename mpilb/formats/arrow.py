"""Results as Arrow IPC files, uncompressed."""

from pathlib import Path

import pyarrow as pa

from mpilb.formats.sink import Sink, Writer


class Arrow(Sink):
    name = "arrow"
    suffixes = (".arrow", ".feather", ".ipc")

    def open(self, path: Path, schema: pa.Schema) -> Writer:
        return _ArrowWriter(path, schema)

    def join(self, parts: list[Path], path: Path) -> None:
        with pa.OSFile(str(parts[0])) as first:
            writer = self.open(path, pa.ipc.open_file(first).schema)
        for part in parts:
            with pa.OSFile(str(part)) as file:
                reader = pa.ipc.open_file(file)
                for number in range(reader.num_record_batches):
                    writer.write_batch(reader.get_batch(number))
        writer.close()


class _ArrowWriter:
    """The file format allows only one dictionary for a column, so dictionaries are decoded."""

    def __init__(self, path: Path, schema: pa.Schema) -> None:
        self._schema = pa.schema(
            field.with_type(field.type.value_type) if pa.types.is_dictionary(field.type) else field
            for field in schema
        )
        self._file = pa.OSFile(str(path), "w")
        self._writer = pa.ipc.new_file(self._file, self._schema)

    def write_batch(self, batch: pa.RecordBatch) -> None:
        self._writer.write_batch(
            batch if batch.schema == self._schema else batch.cast(self._schema)
        )

    def close(self) -> None:
        self._writer.close()
        self._file.close()
