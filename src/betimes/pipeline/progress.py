"""A run's progress on standard error: a live table on a terminal, else an occasional line."""

import sys
from collections.abc import Callable
from typing import Any

from betimes.pipeline.report import Report
from betimes.pipeline.runtime.run import Run

LINE_INTERVAL_SECONDS = 5.0


class Display:
    def __init__(self, finished: Callable[[], int], total: int | None) -> None:
        self._finished = finished
        self._total = total
        self._live: Any = None
        self._next_line = LINE_INTERVAL_SECONDS

    def __call__(self, run: Run, is_last: bool) -> None:
        report = run.report()
        if sys.stderr.isatty():
            self._draw(report, is_last)
        elif is_last or report.seconds >= self._next_line:
            self._next_line += LINE_INTERVAL_SECONDS
            print(f"{self._headline(report)}; bottleneck: {report.bottleneck}", file=sys.stderr)

    def _headline(self, report: Report) -> str:
        done = self._finished()
        rate = done / (report.seconds or 1)
        pace = f"in {report.seconds:.1f} s, {rate:,.0f} a second"
        if not self._total:
            return f"{done:,} inputs {pace}"
        left = f", {(self._total - done) / rate:,.0f} s left" if 0 < done < self._total else ""
        return f"{done:,} of {self._total:,} inputs ({done / self._total:.0%}) {pace}{left}"

    def _draw(self, report: Report, is_last: bool) -> None:
        from rich.console import Console, Group
        from rich.live import Live
        from rich.progress_bar import ProgressBar
        from rich.text import Text

        if self._live is None:
            # What goes to a file or a pipe must not be drawn on the terminal instead.
            self._live = Live(
                console=Console(stderr=True),
                auto_refresh=False,
                transient=True,
                redirect_stdout=sys.stdout.isatty(),
            )
            self._live.start()
        table = str(report).rpartition("\n")[0]
        parts: list[Any] = [Text(f"{table}\n{self._headline(report)}", no_wrap=True)]
        if self._total:
            parts.append(ProgressBar(self._total, self._finished(), width=60))
        self._live.update(Group(*parts), refresh=True)
        if is_last:
            self._live.stop()
            print(self._headline(report), file=sys.stderr)
