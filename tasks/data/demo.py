"""This stage writes the synthetic demo's inputs."""

from pathlib import Path

from dsre.storage.demo import write_demo
from dsre.tasks.stage import stage


@stage("demo")
def generate_demo(output: Path) -> None:
    """Write the synthetic demo: a config, a small invented KB, and articles about it."""
    write_demo(output)
