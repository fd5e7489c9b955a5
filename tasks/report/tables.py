"""Write tables as Markdown, CSV and LaTeX."""

import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, stdev

_LATEX = {
    **{mark: f"\\{mark}" for mark in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{mark: f"${mark}$" for mark in "<>|"},
    **{"±": r"$\pm$", "λ": r"$\lambda$", "γ": r"$\gamma$", "Θ": r"$\Theta$", "Δ": r"$\Delta$", "[": "{[}", "]": "{]}"},
}


@dataclass(frozen=True)
class Spread:
    """A spread holds a metric's value for each seed. It shows as missing if any seed lacks the metric."""

    values: Sequence[float | None]
    digits: int

    @property
    def parts(self) -> list[str]:
        """Return the mean as text, and the standard deviation too if there are several values."""
        known = [value for value in self.values if value is not None]
        if len(known) < len(self.values) or not known:
            return []
        return [f"{value:.{self.digits}f}" for value in (fmean(known), *([stdev(known)] if known[1:] else []))]

    def __str__(self) -> str:
        return " ± ".join(self.parts) or "-"


@dataclass(frozen=True)
class Table:
    title: str
    note: str
    header: Sequence[str]
    rows: Sequence[Sequence[str | Spread]]

    def markdown(self) -> str:
        return f"{markdown_text(self.note)}\n\n{markdown_table([self.header, *self.rows])}\n"

    def write(self, folder: Path, name: str) -> None:
        (folder / f"{name}.md").write_text(f"## {self.title}\n\n{self.markdown()}", encoding="utf-8")
        (folder / f"{name}.tex").write_text(self._latex(), encoding="utf-8")
        # The byte order mark tells spreadsheets that the file is UTF-8.
        with (folder / f"{name}.csv").open("w", encoding="utf-8-sig", newline="") as file:
            csv.writer(file).writerows(self._plain_rows())

    def _plain_rows(self) -> list[list[object]]:
        """Return the rows for CSV, with a column each for a metric's mean and standard deviation.

        No cell can be read as a formula: users' text is only in the note, which never starts with it.
        """
        columns: list[tuple[object, ...]] = []
        for title, *cells in zip(self.header, *self.rows, strict=True):
            if isinstance(cells[0], Spread):
                pairs = ([*cell.parts, "", ""][:2] for cell in cells)
                columns += zip([title, f"{title} sd"], *pairs, strict=True)
            else:
                columns.append((title, *("" if cell == "-" else cell for cell in cells)))
        return list(map(list, zip(*columns, ["Note", *[self.note] * len(self.rows)], strict=True)))

    def _latex(self) -> str:
        header, *rows = (" & ".join(map(_latex_text, row)) + r" \\" for row in (self.header, *self.rows))
        lines = [
            r"\begin{table*}",
            *(
                r"\centering\footnotesize\setlength{\tabcolsep}{3pt}",
                rf"\caption{{{_latex_text(f'{self.title}. {self.note}')}}}",
            ),
            *(rf"\begin{{tabular}}{{l{'r' * (len(self.header) - 1)}}}", r"\hline", header, r"\hline", *rows),
            *(r"\hline", r"\end{tabular}", r"\end{table*}"),
        ]
        return "\n".join(lines) + "\n"


def markdown_text(text: object) -> str:
    """Escape text so that Markdown shows it on one line, with no markup or link."""
    return re.sub(
        r"[\\`*_\[\]<>|&#!~$]|(?<=:)/|(?<=www)\.|@|\s",
        lambda m: " " if m[0].isspace() else f"&#{ord(m[0])};",
        str(text),
    )


def markdown_table(rows: Sequence[Sequence[object]]) -> str:
    header, *body = (f"| {' | '.join(map(markdown_text, row))} |" for row in rows)
    return "\n".join([header, "|---" * len(rows[0]) + "|", *body])


def _latex_text(text: object) -> str:
    return "".join(_LATEX.get(character, character) for character in " ".join(str(text).split()))
