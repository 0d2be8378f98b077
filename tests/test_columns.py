"""Which column has which role, and where labels come from."""

import json

import pytest

import kinbench
from helpers import in_process, scored_pairs
from kinbench import KinbenchError

ROWS = [
    ("a/1.jpg", "a/2.jpg", "fs", 1),
    ("b/1.jpg", "b/2.jpg", "md", 1),
    ("a/1.jpg", "b/2.jpg", "fs", 0),
]
FIW = [("F0001/MID1", "F0001/MID2"), ("F0002/MID1", "F0002/MID2"), ("F0001/MID1", "F0002/MID2")]


def listed(header, row):
    lines = [
        row.format(n=n, a=a, b=b, tag=tag, kin=kin, word=("No", "Yes")[kin], sign=2 * kin - 1)
        for n, (a, b, tag, kin) in enumerate(ROWS)
    ]
    return "\n".join([header, *lines] if header else lines)


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("", "{a},{b},{kin}"),
        ("", "{a};{b};{word};0,5"),
        ("", "{n},{a},{b},{tag},{kin}"),
        ("", "{n} {a} {b} {tag} {kin} 0.7{n}"),
        ("", "1 {a} {b} {tag} {kin} 1.0"),
        ("", "TRAIN,{kin},{a},{b}"),
        ("Pairs for the paper", "{a}\t{b}\t{kin}"),
        ("My pairs, second try", "{a},{b},{kin}"),
        (",u,v,label", "{n},{a},{b},{kin}"),
        ("0,1,2", "{a},{b},{kin}"),
        ("parent_image,child_image,pair_type,kin", "{a},{b},{tag},{kin}"),
        ("child_image,parent_image,kinship,is_kin", "{b},{a},{tag},{kin}"),
        ("file_x,file_y,Decision", "{a},{b},{word}"),
        ("Img1Path,Img2Path,GroundTruth", "{a},{b},{sign}"),
        ("x1,x2,y", "{a},{b},{kin}"),
        ("parent_id,child_id,parent_img,child_img,related", "{n},9,{a},{b},{kin}"),
        ("elder,younger,label,decision", "{a},{b},{kin},1"),
        ("# first,second,label", "{a},{b},{kin}"),
    ],
)
def test_lists_in_their_authors_own_words(read, header, row):
    pairs = read(listed(header, row))
    expected = [[a, b, tag * ("{tag}" in row), bool(kin)] for a, b, tag, kin in ROWS]
    assert pairs[["first", "second", "relation", "label"]].to_numpy().tolist() == expected


@pytest.mark.parametrize(
    ("header", "row", "choice", "shown"),
    [
        ("first,second,verdict", "{a},{b},{kin}", {"label": "Verdict"}, "'second', 'verdict'"),
        ("first,second,kin,target", "{a},{b},{kin},1", {"label": "kin"}, "any of 'kin', 'target'"),
        ("", "{a},{b},1,{kin}", {"label": "4"}, r"4 \(such as '1'\)"),
        ("u,v,w,label", "{a},{b},c.jpg,{kin}", {"first": "u", "second": "v"}, "two faces"),
        ("p1,p2,kin,race,ethnicity", "{a},{b},{kin},x,y", {"group": "race"}, "any of 'race'"),
    ],
)
def test_an_unclear_role_lists_the_columns_and_a_choice_settles_it(
    read, header, row, choice, shown
):
    with pytest.raises(KinbenchError, match=f"{shown}.*--column {next(iter(choice))}=NAME"):
        read(listed(header, row))
    assert read(listed(header, row), columns=choice)["label"].tolist() == [True, True, False]


def test_a_misspelt_choice_is_refused(read):
    text = listed("first,second,verdict", "{a},{b},{kin}")
    with pytest.raises(KinbenchError, match="no columns named 'verdikt'"):
        read(text, columns={"label": "verdikt"})
    with pytest.raises(KinbenchError, match="Did you mean 'label'"):
        read(text, columns={"lable": "verdict"})


def test_unused_columns_are_named(read, capsys):
    read(listed(",first,second,label,age,note", "{n},{a},{b},{kin},3,x"))
    assert capsys.readouterr().err.endswith("were not used: 'age', 'note'.\n")
    read(listed("", "{n} {a} {b} {tag} {kin}"))
    assert not capsys.readouterr().err


def test_the_command_takes_a_choice_and_records_it(tmp_path):
    tables = {role: scored_pairs(role) for role in ("validation", "test")}
    for role, table in tables.items():
        table.rename(columns={"label": "verdict", "group": "origin"}).to_csv(tmp_path / role)
    words = [f"--{role}={tmp_path / role}" for role in tables]
    words += ["--column", "label=verdict", "--column", "group=origin"]
    printed = json.loads(in_process("score", *words, "--json"))
    assert printed["views"] == kinbench.score(**tables).views.model_dump(mode="json")
    assert "--column group=origin --column label=verdict" in printed["provenance"]["command"]


def test_track_twos_triples(read):
    header = "father_img,mother_img,child_img,child_gender,label"
    pairs = read(f"{header}\nf.jpg,m.jpg,c.jpg,m,1\nf.jpg,m.jpg,d.jpg,Female,0")
    assert pairs[["first", "companions", "second", "relation", "label"]].to_numpy().tolist() == [
        ["f.jpg", "m.jpg", "c.jpg", "fms", True],
        ["f.jpg", "m.jpg", "d.jpg", "fmd", False],
    ]
    with pytest.raises(KinbenchError, match="line 3: an image's name is missing"):
        read(f"{header}\nf.jpg,m.jpg,c.jpg,m,1\nf.jpg,,d.jpg,f,0")


@pytest.mark.parametrize("kin_only", [False, True])
@pytest.mark.parametrize(
    "text",
    [
        "index,p1,p2,ptype\n0,face1.jpg,face2.jpg,fs\n1,face3.jpg,face4.jpg,fs",
        "0,face1.jpg,face2.jpg,fs\n1,face3.jpg,face4.jpg,fs\n2,face5.jpg,face6.jpg,fs",
        "p1,p2\n" + "\n".join(map(",".join, FIW)),
        "p1,p2,verdict\nF0001/MID1,F0001/MID2,0\nF0002/MID1,F0002/MID2,1",
        "p1,p2,fid1,fid2,verdict\nF0001/MID1,F0001/MID2,1,1,0\nF0002/MID1,F0002/MID2,2,2,1",
        "first,second,first_family,second_family\na,b,1,1\na,c,1,2",
        listed("first,second", "{a},{b}"),
    ],
)
def test_labels_are_never_invented(read, text, kin_only):
    with pytest.raises(KinbenchError, match="has no labels"):
        read(text, kin_only=kin_only)


def test_a_list_is_all_kin_where_it_shows_that_or_is_expected_to_be(read, capsys):
    assert read("p1,p2\n" + "\n".join(map(",".join, FIW[:2])))["label"].all()
    assert "read as a list of kin pairs" in capsys.readouterr().err
    album = "parent,child,adopted\nann.jpg,bo.jpg,no\ncy.jpg,di.jpg,no"
    assert read(album, kin_only=True, columns={"label": ""})["label"].all()
    with pytest.raises(KinbenchError, match="has no labels"):
        read(album, columns={"label": ""})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("p1,p2,fid1,fid2,score\na,b,1,1,0.9\na,c,1,2,0.1", "has no labels"),
        ("p1,p2,score,decision\na,b,0.9,Yes\na,c,0.1,No", "a model's decisions"),
        ("p1,p2,score,label\na,b,0.9,1\na,c,0.1,0\na,d,0.1,-1", "line 4: unknown label '-1'"),
    ],
)
def test_scores_are_graded_against_real_labels_only(read, text, message):
    with pytest.raises(KinbenchError, match=message):
        read(text, scored=True)


def test_no_row_is_taken_for_a_title(read):
    assert len(read("F0001/MID1,F0001/MID2,1\n" + listed("", "{a},{b},{kin}"))) == 4
    with pytest.raises(KinbenchError, match="line 4: unknown label 'label'"):
        read(listed("", "{a},{b},{kin}") + "\nfirst,second,label" + "\nc.jpg,d.jpg,1" * 9)


@pytest.mark.parametrize("text", ["", "\n", ",,\n,,\n"])
def test_an_empty_file_is_called_so(read, text):
    with pytest.raises(KinbenchError, match="is empty"):
        read(text)
