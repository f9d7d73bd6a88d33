from collections.abc import Iterable, Sequence
from pathlib import Path

from surefoot._runs.outputs import check_replaceable, write_output
from surefoot._tools.reports.figure import draw
from surefoot._tools.reports.logs import Folder, known_metrics, read_groups
from surefoot.errors import SettingError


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


def picture_path(out: Folder) -> Path:
    path = Path(out).expanduser()
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise SettingError(f"The figure {path} must end in .png, .svg or .pdf.")
    check_replaceable(path)
    return path
