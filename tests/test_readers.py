import csv
import io
import subprocess
import sys
from functools import partial
from unicodedata import normalize

import pandas as pd
import pytest
from hypothesis import given, strategies as st

import kinbench
from kinbench import KinbenchError, read_pairs
from kinbench.data import delimited
from kinbench.data.alignment import Aligner
from kinbench.data.images import read_image
from kinbench.data.names import origin_of

CLEAN = """first,second,label,score,relation,group
a/1.jpg,a/2.jpg,1,0.75,fs,NA
b/1.jpg,b/2.jpg,1,0.5,md,East
a/1.jpg,b/2.jpg,0,-0.25,fs,NA
"""
EXPECTED = {
    "first": ["a/1.jpg", "b/1.jpg", "a/1.jpg"],
    "second": ["a/2.jpg", "b/2.jpg", "b/2.jpg"],
    "label": [True, True, False],
    "score": [0.75, 0.5, -0.25],
    "relation": ["fs", "md", "fs"],
    "group": ["NA", "East", "NA"],
    "second_group": ["NA", "East", "East"],
}


SAVED = {
    "clean": CLEAN,
    "bom": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no final newline": CLEAN.rstrip(),
    "decimal commas": CLEAN.replace(",", ";").replace("0.", "0,"),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", " "),
    "padded": CLEAN.replace(",", " , "),
    "header case": CLEAN.replace("first,second,label", "First,SECOND,Label"),
    "title": "My scores, second try\n\n" + CLEAN,
    "empty rows": CLEAN.replace("NA\n", "NA\n\n,,,,,\n"),
    "empty columns": CLEAN.replace("\n", ",,\n"),
    "words": CLEAN.replace(",1,", ",TRUE,").replace(",0,", ",False,"),
    "full width": CLEAN.replace(",1,0.5,md", ",\uff11,\uff10\uff0e\uff15,\uff4d\uff44"),
    "floats": CLEAN.replace(",1,", ",1.0,").replace(",0,", ",0.0,"),
    "windows paths": CLEAN.replace("a/", ".\\a\\"),
    "relation words": CLEAN.replace("fs", "Father-Son").replace("md", "M-D"),
    "pandas index": "".join(
        f"{number or ''},{line}\n" for number, line in enumerate(CLEAN.splitlines())
    ),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_file_as_people_save_it_reads_as_the_clean_one(read, form):
    assert read(SAVED[form], scored=True)[list(EXPECTED)].to_dict("list") == EXPECTED


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("0.5,", "NaN,", "line 3: the score 'NaN'"),
        ("0.5,", "inf,", "line 3: the score 'inf'"),
        ("0.5,", ",", "line 3: the score is missing"),
        ("0.5,", '"1,500",', "line 3: the comma"),
        ("0.5,", "0,5,", "line 3: 7 values, which is more"),
        (",md,", ",dm,", "line 3: Unknown relation 'dm'"),
        (",1,0.5", ",2,0.5", "line 3: unknown label '2'"),
        ("b/1.jpg", "", "line 3: an image's name is missing"),
        ("score", "points", "no 'score' column"),
        ("label", "verdict", "has no labels"),
        ("relation", "score", "score in any of 'score', 'score'"),
        (",md,", ",,", "line 3: the relation is missing"),
        ("East", "East,,,,,x", "line 3: 11 values"),
    ],
)
def test_a_fault_is_named_with_its_file_and_line(read, old, new, message):
    with pytest.raises(KinbenchError, match=f"pairs.csv.*{message}"):
        read(CLEAN.replace(old, new), scored=True)


def test_other_encodings_are_named(read):
    with pytest.raises(KinbenchError, match="not UTF-8"):
        read(CLEAN.encode("utf-16"))


def test_released_lists_read_past_blank_lines(read):
    kinrace = read("a.jpg b.jpg fs 1 AA\r\n\r\nc.jpg b.jpg md 0 A&AA")
    assert kinrace[["group", "second_group", "line"]].to_numpy().tolist() == [
        ["African", "African", 1],
        ["Asian", "African", 3],
    ]
    teamcnu = read("0 ./a.jpg b.jpg gmgd 1\n\n1 c.jpg b.jpg ss 0\n")
    assert teamcnu[["first", "relation", "label"]].to_numpy().tolist() == [
        ["a.jpg", "gmgd", True],
        ["c.jpg", "ss", False],
    ]


def test_groups_called_a_and_c_are_not_taken_for_races(read):
    assert read("p1,p2,label,group\na,b,1,A\nc,d,1,C\n")["group"].tolist() == ["A", "C"]
    assert read("p1,p2,label,group\na,b,1,A\nc,d,0,C&A\n")["group"].tolist() == [
        "Asian",
        "Caucasian",
    ]


def test_a_separate_label_file_is_joined_by_index(read, tmp_path):
    (tmp_path / "ref.csv").write_text("index,labels\n1,0\n0,1\n")
    pairs = read("index,p1,p2\n0,a,b\n1,a,c\n", labels=tmp_path / "ref.csv")
    assert pairs["label"].tolist() == [True, False]
    with pytest.raises(KinbenchError, match="3 rows"):
        read("p1,p2\na,b\na,c\na,d\n", labels=tmp_path / "ref.csv")


def test_anonymous_families_are_chains_of_kin_pairs(read):
    pairs = read("p1,p2,label\nb,c,1\na,b,1\nd,e,1\nc,e,0\n")
    assert pairs["first_family"].tolist() == [
        "family of a",
        "family of a",
        "family of d",
        "family of a",
    ]
    assert pairs["second_family"].iloc[-1] == "family of d"


@pytest.mark.parametrize(
    ("path", "family", "photo"),
    [
        ("Train/train-faces/F0001/MID2/P00007_face1.jpg", "F0001", "p00007"),
        ("Test/test-faces/face12.jpg", "", ""),
        ("Family101_150x120/Cole/Nat/Nat_0005.jpg", "Family101/cole", ""),
        ("UB_KinFace/KinFace_V2/02/50.JPG", "UB KinFace/50", ""),
        ("KinfaceW-I/images/father-dau/fd_001_2.jpg", "KinFaceW-I/fd_001", ""),
        ("Cornell_Kin/KinshipVerification/Children/Child_003.jpg", "CornellKin/003", ""),
    ],
)
def test_paths_name_families_and_photographs(path, family, photo):
    assert (origin_of(path).family, origin_of(path).photo) == (family, photo)


names = st.text("abé語 ,;'\"|_-", max_size=6).map(lambda text: f"x{text}x.jpg")
rows = st.lists(
    st.tuples(names, names, st.booleans(), st.floats(-1e6, 1e6)), min_size=1, max_size=8
)


@given(rows, st.sampled_from(",;\t"), st.sampled_from(["\n", "\r\n"]), st.sampled_from([0, 1]))
def test_whatever_the_csv_module_writes_reads_back(read, rows, delimiter, ending, quoting):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, lineterminator=ending, quoting=quoting)
    writer.writerows([("first", "second", "label", "score"), *rows])
    pairs = read(text.getvalue(), scored=True)
    assert list(pairs[["first", "second", "label", "score"]].itertuples(index=False)) == rows


@given(
    st.integers(0, len(CLEAN)),
    st.integers(0, 20),
    st.binary(max_size=4) | st.sampled_from([b'"', b"\n", b",", b"\0"]),
)
def test_a_damaged_file_reads_or_is_refused_cleanly(read, start, length, junk):
    damaged = CLEAN.encode()[:start] + junk + CLEAN.encode()[start + length :]
    try:
        assert read(damaged, scored=True)["score"].notna().all()
    except KinbenchError as error:
        assert "pairs.csv" in str(error)


@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_DATA")
def test_too_many_rows_are_refused_under_a_memory_cap(tmp_path):
    (tmp_path / "huge.txt").write_text("a b fs 1\n" * (delimited.MAX_ROWS + 1))
    capped = (
        "import resource as r; r.setrlimit(r.RLIMIT_DATA, (2**29, 2**29)); import kinbench.__main__"
    )
    done = subprocess.run(
        [sys.executable, "-c", capped, "audit", tmp_path / "huge.txt"],
        capture_output=True,
        text=True,
        env={"OMP_NUM_THREADS": "1"},
    )
    assert done.returncode == 2
    assert "limit of 3,000,000" in done.stderr


@pytest.mark.parametrize("twelve", ["12", "12.0", "12,00", "1.2E+01"])
def test_whole_numbers_mean_the_same_however_they_were_saved(tmp_path, twelve):
    pairs, labels = tmp_path / "pairs.csv", tmp_path / "labels.csv"
    pairs.write_text(f"index;p1;p2;fid1;fid2\n12;a;b;12;{twelve}\n13;a;c;12;12,000\n")
    labels.write_text(f"index;labels;{twelve}\n13;0E+00;\n{twelve};1E+00;\n")
    for table in (read_pairs(pairs), read_pairs(pairs, labels=labels)):
        assert table["label"].tolist() == [True, False]
    table = delimited.read_table(labels, "labels")
    assert (table.columns[-1], table["index"].tolist()) == ("12", ["13", "12"])


def test_a_git_lfs_pointer_is_named_wherever_a_file_is_read(tmp_path):
    readers = {
        "a.csv": read_pairs,
        "a.jpg": read_image,
        "a.onnx": kinbench.load_backbone,
        "det.onnx": Aligner,
        "a.mat": partial(kinbench.DataRoot(tmp_path).record, "fs"),
    }
    for name, reader in readers.items():
        (tmp_path / name).write_text("version https://git-lfs.github.com/spec/v1\nsize 12\n")
        with pytest.raises(KinbenchError, match=f"{name} is a Git LFS pointer.*git lfs pull"):
            reader(str(tmp_path / name) if name == "a.onnx" else tmp_path / name)


NOTED = ["first,second,label,note", *(f"a{n}.jpg,b{n}.jpg,{n % 2}," for n in range(9))]


@pytest.mark.parametrize("second_quote", [None, 4, 9])
def test_a_quote_that_swallows_rows_is_named_by_its_line(read, second_quote):
    lines = [line + '"blurred' * (at in (3, second_quote)) for at, line in enumerate(NOTED)]
    with pytest.raises(KinbenchError, match="line 4: a quote"):
        read("\n".join(lines))


def test_a_note_of_two_lines_loses_no_row_and_moves_no_line_number(read):
    lines = [line + '"dark,\nblurred"' * (at == 2) for at, line in enumerate(NOTED)]
    assert read("\n".join(lines))["line"].tolist() == [2, 3, *range(5, 12)]


def test_text_that_looks_the_same_is_the_same(read):
    spellings = ["São Tomé", normalize("NFD", "São Tomé"), "são\xa0tomé", "São  Tomé\u200b"]
    rows = [f"a{n},b{n},1,{name},{spellings[n % 2]},{name}" for n, name in enumerate(spellings)]
    pairs = read("\n".join(["first,second,label,group,first_family,race2", *rows]))
    assert {*pairs["group"], *pairs["second_group"], *pairs["first_family"]} == {"São Tomé"}


@pytest.mark.parametrize("column", ["group", "subset"])
def test_a_hundred_names_are_allowed_and_no_more(column):
    table = pd.DataFrame({column: ["", *(f"g{n}" for n in range(101))], "label": 1})
    table = table.assign(first=table[column] + "a.jpg", second=table[column] + "b.jpg")
    assert read_pairs(table[:-1])[column].nunique() == 101
    with pytest.raises(KinbenchError, match=f"has 101 {column}s. The limit is 100"):
        read_pairs(table)


cells = {
    "first": names | st.sampled_from([".\\a\\1.jpg", " e\u0301.jpg "]),
    "second": names,
    "is_kin": st.sampled_from([True, False, 1, 0.0, "Yes"]),
    "score": st.floats(-9, 9, width=32),
    "relation": st.sampled_from(["fs", "Father-Son", "MD"]),
    "ethnicity": st.sampled_from(["NA", "asian", "Asian ", None, 3.0]),
    "fid1": st.sampled_from([1, 2.0, None, "é"]),
}


@given(st.lists(st.fixed_dictionaries(cells), min_size=1, max_size=6), st.sampled_from(["f", "d"]))
def test_a_dataframe_and_its_csv_give_one_table(read, records, precision):
    frame = pd.DataFrame(records).astype({"score": precision})
    tables = read_pairs(frame, scored=True), read(frame.to_csv(index=False), scored=True)
    pd.testing.assert_frame_equal(*(table.drop(columns="file") for table in tables))
