from collections.abc import Iterable, Sequence
from pathlib import Path

from surefoot._display.canvas import picture_path
from surefoot._runs.files import Folder
from surefoot._runs.outputs import write_output
from surefoot._tools.reports.figure import draw
from surefoot._tools.reports.logs import known_metrics, read_groups


def plot(folders: Folder | Iterable[Folder], out: Folder = "curves.png", *, metrics: Sequence[str] = ()) -> Path:
    """Draw the learning curves of runs, and the health of their training. The groups are those of `compare`.

    Args:
        folders: One or several. A folder that is not itself a run stands for all the runs below it.
        out: A PNG, SVG or PDF file.
        metrics: Keys such as `info/heat`. Each gets a panel.

    Returns:
        The figure's path.
    """
    path, groups = picture_path(out), read_groups(folders)
    write_output(path, draw(groups, path.suffix.lower()[1:], known_metrics(metrics, groups)))
    return path
