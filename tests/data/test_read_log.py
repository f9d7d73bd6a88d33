"""One small log, saved in the ways that people save them, always gives the same numbers."""

import datetime
import zipfile

import numpy as np
import pandas as pd
import pytest
import scipy.io

import surefoot
from surefoot._data import opening
from surefoot.errors import SettingError

START = datetime.datetime(2026, 3, 14, 23, 59, 40)
STAMPS = [START + datetime.timedelta(seconds=10 * index) for index in range(5)]
SECONDS = [0, 10, 20, 30, 40]
LEVEL = [1.5, -2.25, 1234.5, 0.125, 7]
VALVE = [10, 20, 30, 40, 50]
HEADINGS = ["When", "Level (°C)", "Valve"]


def text(separator=",", stamp="%Y-%m-%d %H:%M:%S", number=str, headings=HEADINGS, between=""):
    rows = [[when.strftime(stamp), number(a), number(b)] for when, a, b in zip(STAMPS, LEVEL, VALVE, strict=True)]
    return separator.join(headings) + f"\n{between}" + "".join(separator.join(row) + "\n" for row in rows)


def comma(value):
    return str(value).replace(".", ",")


def saved(folder, content, name="log.csv"):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


def assert_is_the_log(path):
    for log in (surefoot.read_log(path), surefoot.read_log(path, HEADINGS[1:], "When")):
        assert log.to_dict("list") == {"time": SECONDS, "Level (°C)": LEVEL, "Valve": VALVE}
        assert set(log.dtypes) == {np.dtype(float)}


FRAME = pd.DataFrame(dict(zip(HEADINGS, [STAMPS, LEVEL, VALVE], strict=True)))
LINES = text().splitlines()
FORMS = {
    "plain": text(),
    "tabs": text("\t"),
    "pipes": text("|"),
    "padded": text(" , "),
    "comma and tab": text(",\t"),
    "aligned by spaces": text("    ", "%Y-%m-%dT%H:%M:%S"),
    "decimal commas": text(";", number=comma),
    "quoted decimal commas": text(number=lambda x: f'"{comma(x)}"'),
    "thousands": text("\t", number="{:,}".format),
    "german thousands": text(";", number=lambda x: f"{x:,}".translate(str.maketrans(",.", ".,"))),
    "french thousands and minus": text(";", number=lambda x: f"{x:,}".translate(str.maketrans(",.-", "\u202f,−"))),
    "exponents": text(";", number=lambda x: comma(f"{x:E}")),
    "units in cells": text(number="{} %".format),
    "sep line": "sep=;\n" + text(";"),
    "title": "Rig 2, north\n\n" + text(),
    "padded title": "Rig 2,,\n,,\n" + text(),
    "facts above": "Operator,Bob\nStarted,2026-03-14\nRate,10\n" + text(),
    "units row": text(between=",degC,%\n"),
    "descriptions and units": text(between="Stamp,Tank level,Inlet valve\n[-],[°C],[%]\n"),
    "limits row": text(between="Min,-5,0\nMax,2000,100\n"),
    "index": FRAME.to_csv(),
    "index with tabs and an empty column": FRAME.assign(note="a; b").to_csv(sep="\t"),
    "index of R": "\n".join([LINES[0], *(f'"{index}",{line}' for index, line in enumerate(LINES[1:], 1))]),
    "empty rows": "\n,,\n\n".join(LINES) + "\n,,\n",
    "trailing separators": "\n".join([LINES[0], *(f"{line}," for line in LINES[1:])]),
    "remarks": "\n# paused\n".join(LINES) + "\nEnd of report\n",
    "joined files": "\n".join([*LINES[:3], LINES[0], *LINES[3:]]),
    "newest first": "\n".join([LINES[0], *LINES[:0:-1]]),
    "old Mac": text().replace("\n", "\r"),
    "Windows": text().replace("\n", "\r\n").encode("cp1252"),
    "byte-order mark": text().encode("utf-8-sig"),
    "UTF-16": text("\t").encode("utf-16"),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_text_file_as_people_save_it(form, tmp_path):
    assert_is_the_log(saved(tmp_path, FORMS[form]))


@pytest.mark.parametrize(
    "stamp",
    [
        "%Y-%m-%dT%H:%M:%S.%fZ",
        "%Y-%m-%d %H:%M:%S+05:30",
        "%Y/%m/%d %H:%M:%S,000",
        "%d.%m.%Y %H:%M:%S",
        "%d/%m/%Y %H:%M:%S",
        "%m/%d/%y %I:%M:%S %p",
        "%d-%b-%y %I:%M:%S %p CST",
        "%a %B %d %Y %H:%M:%S",
        "DT#%Y-%m-%d-%H:%M:%S",
        "%Y%m%dT%H%M%S",
        "%Y%m%d %H:%M:%S",
        "%H:%M:%S",
        "%M:%S.0",
    ],
)
def test_time_stamps_in_the_usual_spellings(stamp, tmp_path):
    assert_is_the_log(saved(tmp_path, text(";", stamp)))


def test_workbooks_parquet_and_frames(tmp_path):
    FRAME.set_index("When").to_parquet(tmp_path / "log.parquet")
    with pd.ExcelWriter(tmp_path / "log.xlsx", engine="openpyxl") as book:
        pd.DataFrame([["Notes on rig 2"]]).to_excel(book, sheet_name="About", header=False, index=False)
        FRAME.to_excel(book, sheet_name="Trend", startrow=2, startcol=1)
    for source in (tmp_path / "log.parquet", tmp_path / "log.xlsx", FRAME, saved(tmp_path, text("\t"), "log.xls")):
        assert_is_the_log(source)
    assert_is_the_log(surefoot.read_log(FRAME))
    with pd.ExcelWriter(tmp_path / "two.xlsx", engine="openpyxl") as book:
        FRAME.to_excel(book, sheet_name="Monday", index=False)
        FRAME[:2].to_excel(book, sheet_name="Tuesday", index=False)
    with pytest.raises(SettingError, match=r"Monday.*Tuesday.*sheet="):
        surefoot.read_log(tmp_path / "two.xlsx")
    assert len(surefoot.read_log(tmp_path / "two.xlsx", sheet="Tuesday")) == 2


def test_matlab_s_vectors_matrices_and_structs(tmp_path):
    run = {"t": np.array(SECONDS) + 3.0, "y": np.column_stack([LEVEL, VALVE])}
    scipy.io.savemat(tmp_path / "log.mat", {"run": run, "gain": 2.0, "poles": [1.0, 2.0]})
    log = surefoot.read_log(tmp_path / "log.mat", ["run.y/1"], "run.t")
    assert log.to_dict("list") == {"time": SECONDS, "run.y/1": VALVE}
    with pytest.raises(SettingError, match="several lengths"):
        surefoot.read_log(tmp_path / "log.mat")


def test_labview_s_header_gives_the_times(tmp_path):
    header = "LabVIEW Measurement\t\nX_Columns\tNo\n***End_of_Header***\t\n\t\nChannels\t1\t\nSamples\t3\t\n"
    body = "Delta_X\t2,5E-1\t\n***End_of_Header***\t\t\nX_Value\tForce\tComment\n\t0,5\n\t1,250\n\t-2\n"
    log = surefoot.read_log(saved(tmp_path, header + body, "rig.lvm"), time="X_Value")
    assert log.to_dict("list") == {"time": [0, 0.25, 0.5], "Force": [0.5, 1.25, -2]}


def test_switches_and_dropouts_keep_their_rows(tmp_path):
    cells = ["1.5,ON", "Bad,Bad", "I/O Timeout,off", "#DIV/0!,TRUE", "[-11059] No Good Data,", "inf,0", "???,Open"]
    log = surefoot.read_log(saved(tmp_path, "\n".join(["flow,pump", *cells])))
    np.testing.assert_array_equal(log.T, [[1.5, *[np.nan] * 6], [1, np.nan, 0, 1, np.nan, 0, 1]])
    with pytest.warns(UserWarning, match="Kaputt"):
        assert surefoot.read_log(saved(tmp_path, "x,y\n1,2\nKaputt,3\n4,5"))["x"].isna().tolist() == [0, 1, 0]


@pytest.mark.parametrize(
    ("heading", "cells"),
    [
        ("t", "5 6.5"),
        ("t [ms]", "500 2000"),
        ("time_min", "1 1.025"),
        ("epoch", "1767225600000 1767225601500"),
        ("clock", "25:00:00 25:00:01.5"),
        ("when", "2026-10-25T02:59:59+02:00 2026-10-25T02:00:00.5+01:00"),
        ("when", "01-Nov-26_01:59:59CDT 01-Nov-26_01:00:00.5CST"),
    ],
)
def test_times_become_seconds(heading, cells, tmp_path):
    path = saved(tmp_path, f"{heading},x\n" + "".join(f"{cell},1\n" for cell in cells.split()))
    assert surefoot.read_log(path, time=heading)["time"].tolist() == pytest.approx([0, 1.5])


def test_a_date_and_a_clock_in_columns_of_their_own(tmp_path):
    path = saved(tmp_path, "Date;Time;x\n14.03.2026;23:59:50;1\n16.03.2026;00:00:00;2\n")
    for time in (None, "Time", ["Date", "Time"]):
        assert surefoot.read_log(path, time=time).to_dict("list") == {"time": [0, 86410], "x": [1, 2]}


AUTUMN = "t,x\n" + "".join(f"2026-10-25 {clock},1\n" for clock in ("02:00", "02:30", "02:00", "02:30", "03:00"))


@pytest.mark.parametrize(
    ("content", "answer", "values"),
    [
        ("t;x\n0;1,234\n1;5,678", {"decimal": ","}, {"x": [1.234, 5.678]}),
        ("t;x\n0;1,234\n1;5,678", {"decimal": "."}, {"x": [1234, 5678]}),
        ("t,x\n5/7/2026,1\n5/8/2026,2", {"date_order": "mdy"}, {"time": [0, 86400]}),
        ("t,x\n5/7/2026,1\n5/8/2026,2", {"date_order": "dmy"}, {"time": [0, 31 * 86400]}),
        ("t,x\n46000.25,1\n46000.5,2", {"time_unit": "d"}, {"time": [0, 21600]}),
        ("t,x\n10:05,1\n10:06,2", {"time_unit": "min"}, {"time": [0, 1]}),
        (AUTUMN, {"timezone": "Europe/Berlin"}, {"time": [0, 1800, 3600, 5400, 7200]}),
    ],
)
def test_what_is_ambiguous_is_asked(content, answer, values, tmp_path):
    path = saved(tmp_path, content)
    with pytest.raises(SettingError, match=f"{next(iter(answer))}="):
        surefoot.read_log(path, time="t")
    assert surefoot.read_log(path, time="t", **answer)[list(values)].to_dict("list") == values


@pytest.mark.parametrize(
    ("content", "values"),
    [
        ("t;x\n0,5;1,234\n1;5,678", {"x": [1.234, 5.678]}),
        ("t;x\n0.5;1,234\n1;5,678", {"x": [1234, 5678]}),
        ("t;x\n" + "0;1.234\n" * 2000 + "0,5;1.234", {"x": [1234] * 2001}),
        ("t,x\n5/7/2026 23:55,1\n5/8/2026,2\n5/8/2026 0:05,3", {"time": [0, 300, 600]}),
        ("t,x\n5/7/2026 12:00,1\n5/7/2026 12:14,2", {"time": [0, 840]}),
        ("t,x\n12/7/2026,1\n13/7/2026,2", {"time": [0, 86400]}),
    ],
    ids=range(6),
)
def test_what_the_rest_of_the_file_settles_is_not_asked(content, values, tmp_path):
    assert surefoot.read_log(saved(tmp_path, content), time="t")[list(values)].to_dict("list") == values


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("t,x\n0,1,5\n1,2,5", "decimal comma"),
        ("t,x\n0,1\n1,2\n2,3,5\n3,4\n4,4\n5,4\n6,4\n7,4\n8,4", "row 3 of the data has 3 cells"),
        ("t,x,y\n0,1,2\n1,2\n2,3,4", "row 2 of the data has 2 cells"),
        ("t,x\n0,1\n1,2 V\n2,3 mV", "x in row 2 of the data is '2 V'"),
        ("t,x\n0,1\n1,<0.1\n2,3", "x in row 2 of the data is '<0.1'"),
        ("t,x\n0,1\n1,2\n0,3\n1,4", "row 3 of the data goes back by 1 s"),
        ("t,x\n0,1\n,2\n2,3", "row 2 of the data is no time"),
        ("t,x,x\n0,1,2", "'x' twice"),
        ("t,xx\n0,1", "no column 'x'. Did you mean 'xx'"),
        ("t,x,y\n0,pump,1\n1,fan,2", "x in row 1 of the data is 'pump'"),
        ("t,x\n", "no numbers under"),
        (b"PK\x03\x04\0\0", "is not text"),
    ],
)
def test_a_fault_is_named_and_nothing_is_shifted(content, cause, tmp_path):
    with pytest.raises(SettingError, match=cause):
        surefoot.read_log(saved(tmp_path, content), ["x"], "t")


@pytest.mark.parametrize(("ending", "said"), [("Total,3,7", "Total"), ("2,1", "cut off")])
def test_totals_and_a_row_that_was_cut_off_are_no_data(ending, said, tmp_path):
    with pytest.warns(UserWarning, match=said):
        assert surefoot.read_log(saved(tmp_path, f"t,x,y\n0,1,3\n1,2,4\n{ending}"), ["x"])["x"].tolist() == [1, 2]


def test_tags_are_aligned_by_time_and_filled_only_on_request(tmp_path):
    def at(second):
        return f"2026-03-14 08:00:{second:02}"

    level = saved(tmp_path, f"Time,Value\n{at(10)},1\n{at(20)},2\n{at(30)},3", "level.csv")
    aim = saved(tmp_path, "Stamp;Value\n14.03.2026 08:00:05;7,5\n14.03.2026 08:00:30;8", "aim.txt")
    rows = [f"aim,{at(5)},7.5,Good", *(f"level,{at(10 * x)},{x},Good" for x in (1, 2, 3)), f"aim,{at(30)},8,Good"]
    long = saved(tmp_path, "\n".join(["Tag,Time,Value,Quality", *rows]), "long.csv")
    pairs = f"Time,level,Time,aim\n{at(10)},1,{at(5)},7.5\n{at(20)},2,{at(30)},8\n{at(30)},3,,"
    for source in ([level, aim], long, saved(tmp_path, pairs)):
        log = surefoot.read_log(source, ["level", "aim"], "Time")
        np.testing.assert_array_equal(log.T, [[0, 5, 15, 25], [np.nan, 1, 2, 3], [7.5, np.nan, np.nan, 8]])
        assert surefoot.read_log(source, hold=["aim"])["aim"].tolist() == [7.5, 7.5, 7.5, 8]
    marked = saved(tmp_path, f"Time,Value,Quality\n{at(0)},1,Good\n{at(1)},0,Bad")
    assert surefoot.read_log(marked)["Value"].isna().tolist() == [False, True]


def test_files_of_successive_days_are_joined_unless_they_disagree(tmp_path):
    first = saved(tmp_path, "\n".join(LINES[:4]), "a.csv")
    second = saved(tmp_path, "\n".join([LINES[0], *LINES[3:]]))
    assert_is_the_log([second, first])
    with pytest.raises(SettingError, match="different values of Valve"):
        surefoot.read_log([first, saved(tmp_path, text().replace(",30\n", ",31\n"))])
    with pytest.raises(SettingError, match="timezone="):
        surefoot.read_log([first, saved(tmp_path, text(stamp="%Y-%m-%dT%H:%M:%SZ"))])


def test_a_file_past_the_limit_is_refused_unread(tmp_path, monkeypatch):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(opening.MOST_BYTES + 1)
    with pytest.raises(SettingError, match="may hold 1 GiB"):
        surefoot.read_log(tmp_path / "huge.csv")
    with zipfile.ZipFile(tmp_path / "packed.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("sheet.xml", " " * 10_000)
    monkeypatch.setattr(opening, "MOST_BYTES", 5000)
    with pytest.raises(SettingError, match="may hold"):
        surefoot.read_log(tmp_path / "packed.xlsx")
