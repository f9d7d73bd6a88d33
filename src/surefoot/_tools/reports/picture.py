from collections.abc import Iterable
from pathlib import Path

from surefoot._runs.files import write_output
from surefoot._tools.reports.figure import draw
from surefoot._tools.reports.logs import Folder, read_groups
from surefoot.errors import SettingError


def plot(folders: Folder | Iterable[Folder], out: Folder = "curves.png") -> Path:
    """Draw the runs that `compare` would, into a PNG, SVG or PDF file."""
    path = Path(out).expanduser()
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise SettingError(f"The figure {path} must end in .png, .svg or .pdf.")
    write_output(path, draw(read_groups(folders), path.suffix.lower()[1:]))
    return path
