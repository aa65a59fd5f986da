from upswell.jvm import logs


def test_a_log_is_bounded_while_its_writer_holds_it_open(tmp_path, monkeypatch):
    monkeypatch.setattr(logs, "MAX_BYTES", 100)
    path = logs.log_path(tmp_path, "api")
    with logs.open_log(tmp_path, "api") as log:
        log.write(b"x" * 1000 + b"end\n")
        logs.trim(path)
        log.write(b"later\n")
    assert path.read_bytes() == b"later\n"
    assert path.with_suffix(".log.1").read_bytes() == b"x" * 96 + b"end\n"


def test_last_words_skip_a_stack_trace(tmp_path):
    (tmp_path / "log").write_text("fine\nError: No space left\n\tat a.b(C.java:1)\n\n")
    assert logs.last_words(tmp_path / "log") == "No space left"
