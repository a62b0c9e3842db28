"""The largest input that is read. Past these a file is refused, before it can fill the memory."""

QUESTION_CHARACTERS = 10_000
CONTEXT_CHARACTERS = 20_000_000
LINE_BYTES = 256 * 2**20  # Of JSON Lines, after decompression.
WHOLE_FILE_BYTES = 2 * 2**30  # Of one JSON value or a table, likewise.
NESTING = 100
CANDIDATES = 100_000
DETECTED_BYTES = 32 * 2**20  # A larger file must be Unicode, unless its encoding is named.
