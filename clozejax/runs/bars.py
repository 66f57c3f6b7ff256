"""A progress bar, for a terminal or a notebook."""

import contextlib
import html
import sys
import time
from collections.abc import Callable, Iterator

Bar = Callable[[int, str], None]
"""Shows the step and a status."""
_REFRESH_SECONDS = 0.5


def _in_notebook(step: int, steps: int) -> Bar:
    """Plain HTML, which every front end draws without a widget extension."""
    from IPython.display import HTML, display

    handle, due = display(HTML(""), display_id=True), 0.0

    def show(step: int, status: str) -> None:
        nonlocal due
        if time.monotonic() >= due or step == steps:
            due = time.monotonic() + _REFRESH_SECONDS
            bar = f'<progress value="{step}" max="{steps}"></progress>'
            handle.update(HTML(f"{bar} {step}/{steps} {html.escape(status)}"))

    show(step, "compiling")
    return show


@contextlib.contextmanager
def progress_bar(step: int, steps: int) -> Iterator[Bar | None]:
    """None where the output is a file or a pipe."""
    from rich import console, progress

    screen = console.Console(stderr=True)
    if screen.is_jupyter or not sys.stderr.isatty():
        yield _in_notebook(step, steps) if screen.is_jupyter else None
        return
    with progress.Progress(
        progress.BarColumn(bar_width=20),
        progress.MofNCompleteColumn(),
        progress.TextColumn("{task.description}"),
        console=screen,
        redirect_stdout=False,
        refresh_per_second=1 / _REFRESH_SECONDS,
    ) as bar:
        task = bar.add_task("compiling", total=steps, completed=step)
        yield lambda step, status: bar.update(task, completed=step, description=status)
