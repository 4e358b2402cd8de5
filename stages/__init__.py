"""One script for each DVC stage: it selects params and paths, and calls the library."""
