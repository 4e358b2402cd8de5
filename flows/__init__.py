"""The entry point of all stages: `python -m flows STAGE` is the command of each stage in dvc.yaml."""
