"""Limits on input, far above real use, so that a small file cannot claim huge memory."""

MAX_STEPS = 100_000
MAX_CELLS = 1_000_000_000
MAX_ARCHIVE_BYTES = 16 * 2**30
MAX_JSON_BYTES = 64 * 2**20
MAX_AUDITS = 200_000_000  # More than fit in a monitor file, unless it was made to fill the memory.
MAX_MONITOR_BYTES = 2**30  # It holds 16 numbers for each step of each conditional claim.
MAX_JSON_DEPTH = 20

# Above this many cells, at least one cell in MAX_PADDING_FACTOR must hold data.
FREELY_PADDED_CELLS = 50_000_000
MAX_PADDING_FACTOR = 50

# Above this many bytes, a compressed table may unpack to MAX_UNPACKING times its size.
FREELY_UNPACKED_BYTES = 2**27
MAX_UNPACKING = 500


def check_steps(n_steps: int, source: str) -> None:
    if n_steps > MAX_STEPS:
        raise ValueError(
            f"{source} has {n_steps:,} steps, above the limit of {MAX_STEPS:,}. "
            "Keep only the steps at which you would consider stopping."
        )


def check_size(n_sequences: int, n_steps: int, source: str, *, filled: int | None = None) -> None:
    """Refuse to build (n_sequences, n_steps) arrays past the limits; `filled` cells hold data."""
    check_steps(n_steps, source)
    cells = n_sequences * n_steps
    shape = f"{source} would expand to {n_sequences:,} sequences of {n_steps:,} steps"
    if cells > MAX_CELLS:
        raise ValueError(
            f"{shape}, above the limit of {MAX_CELLS:,} cells. "
            "Use a random sample of the sequences, or fewer steps."
        )
    if filled is not None and cells > max(FREELY_PADDED_CELLS, MAX_PADDING_FACTOR * filled):
        raise ValueError(
            f"{shape} from only {filled:,} values, above the limit on padding. "
            "Check that the sequences share their steps, and use fewer steps for the longest."
        )
