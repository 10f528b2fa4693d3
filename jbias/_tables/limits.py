"""Size limits. Readers check them on metadata or on the first rows, before they load a table."""

MAX_BYTES = 200_000_000  # of a file, and of its decompressed text
MAX_ROWS = 1_000_000
MAX_COLUMNS = 2_000
MAX_CLASSES = 20
MAX_PARAMETERS = 2_000
MAX_ENTRIES = 100_000_000  # rows times parameters, and rows times loaded columns


class SizeLimitError(ValueError):
    """The input exceeds one of the limits above."""


def check_byte_count(description: str, byte_count: int) -> None:
    if byte_count > MAX_BYTES:
        raise SizeLimitError(f"{description} is past the limit of {MAX_BYTES / 1e6:g} MB. Audit a sample.")


def check_shape(row_count: int, column_count: int) -> None:
    if row_count > MAX_ROWS:
        raise SizeLimitError(f"the table has {row_count:,} rows, past the limit of {MAX_ROWS:,}. Audit a sample.")
    if column_count > MAX_COLUMNS:
        raise SizeLimitError(
            f"the table has {column_count:,} columns, past the limit of {MAX_COLUMNS:,}. Audit fewer columns."
        )


def check_cell_count(row_count: int, feature_column_count: int) -> None:
    if row_count * feature_column_count > MAX_ENTRIES:
        raise SizeLimitError(
            f"the table has {row_count:,} rows and {feature_column_count:,} feature columns, past the limit of "
            f"{MAX_ENTRIES:,} rows times columns. Audit a sample, or select columns with --feature or --exclude."
        )


def check_model_size(row_count: int, feature_counts: dict[str, int], output_count: int) -> None:
    """`feature_counts` gives the number of features of each column, or a lower bound on it."""
    parameter_count = (sum(feature_counts.values()) + 1) * output_count
    if parameter_count > MAX_PARAMETERS or row_count * parameter_count > MAX_ENTRIES:
        widest = max(feature_counts, key=feature_counts.__getitem__)
        raise SizeLimitError(
            f"the model would have at least {parameter_count:,} parameters on {row_count:,} rows, past the limit of "
            f"{MAX_PARAMETERS:,} parameters and {MAX_ENTRIES:,} rows times parameters. Audit a sample, or --exclude "
            f"columns: {widest!r} makes {feature_counts[widest]} feature(s)."
        )
