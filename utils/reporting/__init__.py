"""Tables, intervals, plots and report.html. No torch."""
