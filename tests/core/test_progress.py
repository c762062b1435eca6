from nextword.progress import Progress, note


def test_a_note_does_not_draw_a_bar_that_is_not_yet_due(capsys):
    with Progress("work", 10, "files") as progress:
        progress.advance(1)
        note("A remark.")

    assert capsys.readouterr().err == "A remark.\n"
