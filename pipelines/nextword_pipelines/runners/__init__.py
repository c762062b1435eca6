"""The ways in which `nextword_pipelines.runner.BeamExecutor` runs a job."""
