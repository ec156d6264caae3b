"""Running a graph: its budget of cores and memory, its plugin, its cache and its failures."""
