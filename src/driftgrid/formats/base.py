"""The protocols that a format implements: `Format` for files, `MessageFormat` for messages."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import ClassVar, NamedTuple, Protocol, cast, runtime_checkable

import pyarrow as pa
import pyarrow.compute as pc

from driftgrid.arrays import Bools, Ints
from driftgrid.formats.batch import Batch, select_rows
from driftgrid.formats.buffers import to_ints
from driftgrid.formats.casting.columns import serialize_rows
from driftgrid.formats.input_format import InputFormat
from driftgrid.formats.registry import load_format
from driftgrid.formats.sampling import select_sample_rows
from driftgrid.state.splits import Split


class ColumnUses(NamedTuple):
    """The columns that the options name, in the user's spelling."""

    time: str | None = None
    requested: Sequence[str] | None = None  # None if the default columns are to be selected
    categorical: Sequence[str] = ()
    keep: Sequence[str] = ()

    @property
    def named_columns(self) -> list[str]:
        """The time column and the columns that are requested for clustering."""
        return [*([self.time] if self.time else []), *(self.requested or ()), *self.categorical]


DEFAULT_COLUMN_USES = ColumnUses()


class Format(Protocol):
    """A file format. A subclass is stateless, and inherits the methods that are not abstract.

    Attributes
    ----------
    extensions : tuple of str
        The extensions that identify data files in a directory, in lower case and without the dot.
    aliases : tuple of str
        The values of `input.format` that are accepted besides the name in the registry.
    has_native_types : bool
        Whether the format stores column types. Otherwise they are inferred from the text.
    """

    extensions: ClassVar[tuple[str, ...]]
    aliases: ClassVar[tuple[str, ...]] = ()
    has_native_types: ClassVar[bool]

    @abstractmethod
    def matches_files(self, paths: Sequence[str], input_format: InputFormat) -> bool:
        """Return whether the first bytes of the input identify this format."""

    @abstractmethod
    def detect_columns(
        self, paths: Sequence[str], input_format: InputFormat, uses: ColumnUses
    ) -> InputFormat:
        """Return `input_format` with `columns`, and any other key that reading requires."""

    @abstractmethod
    def split_file(
        self, path: str, input_format: InputFormat, time_column: str | None
    ) -> list[Split]:
        """Return the non-empty splits of one file, with `first_row` relative to that file.

        The format defines the unit of `start` and `end`. If the file has statistics, it may set
        `min_time` from those of `time_column`.
        """

    @abstractmethod
    def read_split(
        self, split: Split, input_format: InputFormat, columns: list[str]
    ) -> Iterator[Batch]:
        """Yield every record of `split` in order, with `columns` converted by `cast_columns`."""

    def find_split_columns(self, split: Split, input_format: InputFormat) -> dict[str, list[str]]:
        """Return the key path of each column of `split`, from a header or a few records."""
        return {name: [name] for name in split.fields or input_format.columns}

    def read_sample(
        self, splits: Sequence[Split], input_format: InputFormat, columns: list[str], size: int
    ) -> Iterator[Batch]:
        """Yield about `size` rows that cover `splits`, which have more than `size` rows.

        The default reads each sampled split in full.
        """
        for split, rows in select_sample_rows(splits, size):
            for batch in self.read_split(split, input_format, columns):
                yield select_rows(batch, rows)

    def read_inference_sample(
        self, paths: Sequence[str], splits: Sequence[Split], input_format: InputFormat, size: int
    ) -> pa.Table:
        """Return up to `size` rows for type inference. The default takes the first rows."""
        return next(self.read_split(splits[0], input_format, input_format.columns)).table[:size]

    def read_first_records(
        self, split: Split, input_format: InputFormat, count: int
    ) -> list[bytes]:
        """Return up to `count` records in any form, by which a rewritten file is recognized."""
        table = self.read_inference_sample([split.path], [split], input_format, count)
        return serialize_rows(table)

    def suggests_decimal_comma(self, input_format: InputFormat) -> bool:
        """Return whether the point in a number such as 1.234 may be a thousands separator."""
        return False

    def disable_casting(self, input_format: InputFormat) -> InputFormat:
        """Return `input_format` with the `types` that leave every value as it is stored."""
        native_columns = input_format.columns if self.has_native_types else []
        return input_format.replace(types=dict.fromkeys(native_columns, "native"))


@runtime_checkable
class MessageFormat(Format, Protocol):
    """A format that can also encode one record in each message, as in a Kafka topic."""

    @abstractmethod
    def matches_messages(self, messages: Sequence[bytes]) -> bool:
        """Return whether a sample of non-empty messages identifies this format."""

    @abstractmethod
    def detect_message_columns(
        self, messages: Sequence[bytes], input_format: InputFormat
    ) -> InputFormat:
        """Return `input_format` with `columns`, and any other key that parsing requires."""

    @abstractmethod
    def parse_messages(
        self, messages: pa.Array, rows: Ints, input_format: InputFormat, columns: list[str]
    ) -> Batch:
        """Parse non-empty `large_binary` messages, whose row numbers are `rows`."""

    def find_message_columns(self, messages: Sequence[bytes]) -> dict[str, list[str]]:
        """Return the key path of each column that `messages` name, if the format names any."""
        return {}

    def find_empty_messages(self, messages: pa.Array) -> Bools:
        """Return the mask of the messages that contain no record."""
        is_empty: Bools = to_ints(pc.binary_length(messages)) == 0
        return is_empty


def get_format(name: str) -> Format:
    """Return the format that is registered as `name`."""
    return cast(Format, load_format(name))
