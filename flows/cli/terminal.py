"""What the commands print at their end."""

import re
from collections.abc import Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from dsre.flows.cli.clean import Unneeded
from dsre.flows.results import comparisons, extraction_summary, headline, is_sweep, results_table

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")  # in a user's names, they would steer the terminal


def printable(text: str) -> str:
    return _CONTROL.sub("?", text)


def show_run(result: dict[str, Any]) -> None:
    if result["models"]:
        _show_table(headline(result), results_table(result), texts=1)
    _show_lines(comparisons(result))
    _show_lines(result["notes"])
    places = {name: stage["output"] for name, stage in result["stages"].items()}
    if not is_sweep(result):  # which has too many to list
        places |= {name: model.get("model") for name, model in result["models"].items()}
    places |= {name: result.get(name) for name in ("curves", "ties", "tables", "report")}
    _show_places(places | {"MLflow": result["mlflow_url"]})
    print("\n`dsre up` serves the MLflow and Prefect UIs.")


def show_facts(result: dict[str, Any]) -> None:
    rows = [
        [
            fact["head_name"],
            fact["relation"],
            fact["tail_name"],
            f"{fact['confidence']:.2f}",
            "yes" if fact["in_kb"] else "no",
        ]
        for fact in result["first"]
    ]
    if rows:
        _show_table("The most confident facts", [["Head", "Relation", "Tail", "Confidence", "In KB"], *rows], texts=3)
    _show_lines(extraction_summary(result))
    _show_places({"facts": result["output"], "model": result["model"], "MLflow": result["mlflow_url"]})
    print("\n`dsre review` serves a page on which you can accept or reject these facts.")


def show_labels(result: dict[str, Any]) -> None:
    rows = [[name, f"{row['labelled']:,}", f"{row['kept']:,}"] for name, row in result["relations"].items()]
    _show_table("Sentence labels", [["Relation", "Distant", "Kept"], *rows], texts=1)
    _show_places({"labels": result["output"], "model": result["model"], "MLflow": result["mlflow_url"]})


def show_history(extractions: Sequence[dict[str, Any]]) -> None:
    if not extractions:
        return print("This project has extracted nothing yet.")
    rows = [
        [
            each["id"],
            each["date"][:16].replace("T", " "),
            each["output"] or "unknown",
            each["state"],
            f"{each['facts']:,}",
        ]
        for each in extractions
    ]
    _show_table("Extractions", [["Id", "Date, UTC", "Output", "State", "Facts"], *rows], texts=4)
    print("--new-only leaves out the reported ones' facts. `dsre history --take-back ID` lets them come again.")


def show_cleaning(outputs: Sequence[Unneeded], removed: bool) -> None:
    for output in outputs:
        print(f"{output.size / 1e6:>9,.1f} MB  {output.path}")
    total = f"{len(outputs):,} output{'s' * (len(outputs) > 1)}, {sum(output.size for output in outputs) / 1e6:,.1f} MB"
    if not outputs:
        print("Nothing to remove.")
    else:
        print(f"Removed {total}." if removed else f"{total}. Add --yes to remove them.")


def _show_table(title: str, rows: Sequence[Sequence[str]], texts: int) -> None:
    """Print the rows under the first as a header. The first `texts` columns hold text, and the others numbers."""
    table = Table(
        *(Column(name, overflow="fold") for name in rows[0][:texts]),
        *(Column(name, justify="right", no_wrap=True) for name in rows[0][texts:]),
        title=Text(printable(title)),
        box=box.SIMPLE_HEAD,
        collapse_padding=True,
        show_edge=False,
        pad_edge=False,
    )
    for row in rows[1:]:
        table.add_row(*(Text(printable(cell)) for cell in row))
    print()
    Console().print(table)
    print()


def _show_lines(lines: Sequence[str]) -> None:
    if lines:
        print(*map(printable, lines), "", sep="\n")


def _show_places(places: dict[str, Any]) -> None:
    for name, place in places.items():
        if place:
            print(f"{name:<11} {place}")
