"""From files to examples: sources, formats, repairs and splits. No torch."""
