from kinbench import progress


def test_a_log_gets_whole_lines_and_only_from_slow_work(capsys, monkeypatch):
    with progress.progress("Quick", 2) as quick:
        quick.update(2)
    monkeypatch.setitem(progress._IN_A_LOG, "delay", 1e-9)
    monkeypatch.setitem(progress._IN_A_LOG, "mininterval", 0)
    with progress.progress("Training", 3000, 1000) as outer:
        outer.update(500)
        with progress.progress("Encoding\x1b", 4) as inner:
            inner.update(4)
            progress.say("A remark")
    lines = [line.partition(", 0")[0] for line in capsys.readouterr().err.split("\n")]
    assert lines == ["Training: 1,500/3,000", r"Encoding\x1b: 4/4", "A remark", ""]
