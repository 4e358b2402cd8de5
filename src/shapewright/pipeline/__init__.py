"""The project around the library: paths, stage definitions, input checks and the stage runner."""
