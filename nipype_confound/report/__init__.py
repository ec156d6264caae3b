"""Results in words, tables and figures: for the terminal, ``report.html`` and a notebook."""
