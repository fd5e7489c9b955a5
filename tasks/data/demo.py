"""The stage that writes the synthetic demo's inputs."""

from pathlib import Path

from dsre.storage.demo import write_demo
from dsre.tasks.stage import stage


@stage("demo")
def generate_demo(output: Path) -> None:
    write_demo(output)
