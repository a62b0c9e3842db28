"""--dry_run: the time, memory and disk that a stage or a recipe will need."""
