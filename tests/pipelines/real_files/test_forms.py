"""Files as people have them: each is read rightly, or refused with flags that read it rightly."""

import gzip
import random
import re
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import pytest

from nextword.errors import UserError
from nextword.ngram.counting.count_files import is_count_file
from nextword.text.reading import all_lines
from nextword.text.settings import ReadSettings
from nextword_pipelines.prepare import PrepareSettings
from real_files import (
    REPEATED,
    RNG,
    TEXTS,
    assert_same,
    clean_model,
    each,
    first_remedy,
    model_of,
)
from text_support import write

READ = {
    "a.srt": each("{i}\r\n{t},000 --> {t},900\r\n<i>{}</i>\r\n\r"),
    "subtitles.txt": each("{i}\n{t},000 --> {t},900\n{{\\an8}}{}\n"),
    "no-gaps.srt": each("{i}\n{t},000 --> {t},900\n{}"),
    "a.vtt": [
        "WEBVTT\nKind: captions\n",
        "NOTE by us\n",
        *each("cue-{i}\n{t}.000 --> {t}.900 align:start\n<v Ann>- {}\n"),
    ],
    "rolling.vtt": [
        "WEBVTT\n",
        *(
            f"0:{at}.0 --> 0:{at}.9\n{before or ' '}\n{text}<0:0.5><c></c>\n\n"
            f"0:{at}.9 --> 0:{at + 1}.0\n{text}\n \n"
            for at, (before, text) in enumerate(pairwise(["", *TEXTS]))
        ),
    ],
    "a.stm": [";; a comment", *each("talk 1 spk{i} {i}.0 {i}.9 <o,f0,male> {}")],
    "a.sbv": each("{t}.000,{t}.900\n{}\n"),
    "a.ass": [
        "[Script Info]\nTitle: x\n\n[Events]",
        *each("Dialogue: 0,{t}.00,{t}.90,Default,,0,0,0,,{{\\i1}}{}"),
    ],
    "wiki_00": each('<doc id="{i}" url="https://example.org/?curid={i}" title="T">\n{}\n\n</doc>'),
    "a.html": ["<html><style>p {}</style><body>", *each('<p class="x"><b>{}</b></p><!-- {i} -->')],
    "data/text": each("spk01-utt{i:04} {}"),
    "19-198.trans.txt": each("19-198-{i:04} {}"),
    "validated.tsv": [
        "client_id\tpath\tsentence\tup_votes\taccents",
        *each("c{i}f\tclip_{i}.mp3\t{}\t{w}\tUnited States English"),
    ],
}


@pytest.mark.parametrize("name", READ)
def test_a_usual_file_gives_the_model_of_its_text(name):
    assert_same(model_of(write(name, READ[name])), clean_model(TEXTS))


REFUSED = {
    "kaldi.txt": (each("spk01-utt{i:04} {}"), TEXTS),
    "verses.txt": (each("{i} {}"), TEXTS),
    "numbered.txt": (each("{i}. {}"), TEXTS),
    "sclite.trn": (each("{} (spk01-{i})"), TEXTS),
    "log.txt": (each("2024-05-01 {t} {}"), TEXTS),
    "syslog.txt": (each("May 5 {t} {}"), TEXTS),
    "whisper.txt": (each("[{t}.000 --> {t}.900]  {}"), TEXTS),
    "transcript.txt": (each("{t}\n{}"), TEXTS),
    "short.txt": (each("spk01-utt{i:04} {}")[:2], TEXTS[:2]),
    "song.lrc": (each("[{t}.50]{}"), TEXTS),
    "timit.txt": (each("0 {i}000 {}"), TEXTS),
    "reviews.txt": (each("{}<br /><br />"), TEXTS),
    "leipzig.txt": (each("{i}\t{}"), TEXTS),
    "tatoeba.tsv": (each("{i}\teng\t{}"), TEXTS),
    "labelled.txt": (each("news\t{}"), TEXTS),
    "metadata.csv": (each("LJ001-{i:04}|{}"), TEXTS),
    "segments.sgm": (each('<seg id="{i}">{}</seg>'), TEXTS),
    "log.csv": (["query,count", *each("{},{w}")], REPEATED),
    "log-with-header.txt": (["Query;Searches", *each("{};{w}")], REPEATED),
    "log.jsonl": (each('{{"text": "{}", "freq": {w}}}'), REPEATED),
    "log.tsv": (each("{}\t{w}"), REPEATED),
    "tabs.txt": (each("{}\t{w}"), REPEATED),
    "commas.txt": (each("{},{w}"), REPEATED),
    "spaces.txt": (each("{} {w}"), REPEATED),
    "uniq.txt": (each("{w:7} {}"), REPEATED),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_doubtful_file_is_refused_with_flags_that_give_the_right_model(name):
    lines, meant = REFUSED[name]
    with pytest.raises(UserError, match=re.escape(name)) as refusal:
        model_of(write(name, lines))

    assert not Path("model").exists()
    assert_same(model_of(name, **first_remedy(refusal.value)), clean_model(meant))


@pytest.mark.parametrize("command", ["prepare", "filter", "eval", "score"])
def test_every_command_refuses_ids_and_takes_the_same_remedy(command, cli):
    clean_model(TEXTS), write("a.txt", each("utt{i} {}"))
    words = {
        "prepare": "prepare a.txt --out out",
        "filter": "filter clean a.txt --out out",
        "eval": "eval clean --text a.txt",
        "score": "score clean a.txt",
    }[command].split()

    assert "--format kaldi" in cli(*words, status=2).err
    assert "utt" not in cli(*words, "--format", "kaldi").out


@pytest.mark.parametrize(
    "lines",
    [
        each("{} in 19{w:02}.") + each("{} in 18{i:02}."),
        each("room {i}"),
        each("line {i} says {}"),
        [" ".join(map(str, RNG.choices(range(500), k=9))) for _ in range(99)],
        [" ".join(f"w{RNG.randrange(9999)}" for _ in range(9)) for _ in range(99)],
        each("<s> {} <unk> <noise> </s>"),
        each("mp3 {}"),
        each("set an alarm for {t}"),
        each("In 19{i:02}, {}."),
        ["I have 2", "you have 7", "we have 5"],
        ["Meet me at 10:30 tomorrow", "See you at 11:15 then", "We left at 9:45 sharp"],
        each("\t{}, if a < b and c > d"),
    ],
    ids=lambda lines: lines[0],
)
def test_text_that_only_resembles_such_files_is_text(lines):
    assert all_lines(write("text", lines)) == lines


def test_lines_that_end_in_their_own_number_are_refused():
    with pytest.raises(UserError, match="ends each line with an id") as refusal:
        model_of(write("a.txt", each("{} {i}")))

    assert_same(model_of("a.txt", **first_remedy(refusal.value)), clean_model(TEXTS))


def test_format_text_takes_every_line_as_it_is():
    for name in "a.srt", "data/text":
        lines = all_lines(write(name, READ[name]), ReadSettings(format="text"))
        assert lines == list(filter(None, Path(name).read_text().split("\n")))


def test_an_odd_document_among_many_is_named_and_does_not_stop_the_job(capsys):
    for number in range(80):
        write(f"c/{number}.txt", TEXTS)
    write("c/index.txt", each("utt{i} {}")[:9])

    assert len(all_lines("c")) == 80 * len(TEXTS) + 9
    assert "index.txt begins each line with an id" in capsys.readouterr().err


@pytest.mark.parametrize(
    "odd", [{150: '"Hello there', 152: 'goodbye now"'}, {190: '"Is it safe?" he asked.'}]
)
def test_quotes_that_are_part_of_a_tsvs_text_stay_text(odd):
    texts = [odd.get(at, '"Wholly quoted."' if at == 3 else t) for at, t in enumerate(TEXTS)]

    assert all_lines(write("a.tsv", ["id\ttext", *each("{i}\t{}", texts)])) == texts


def test_a_quote_that_swallows_rows_of_a_csv_is_refused_but_a_cell_may_span_lines():
    rows = ["id,text", '1,"Hello there', "2,so on", '3,goodbye now"']
    with pytest.raises(UserError, match="line 2: a quote swallows"):
        all_lines(write("a.csv", rows))

    assert len(all_lines("a.csv", ReadSettings(format="csv"))) == 3
    letter = ["Dear Ann", "thanks, bye"]
    assert all_lines(write("a.csv", ["id,text", '1,"Dear Ann', 'thanks, bye"'])) == letter


def test_columns_by_number_are_for_a_table_with_no_header():
    second = ReadSettings(text_field="2")
    assert all_lines(write("a.csv", ["2,good tea", "3,bad tea"]), second) == ["good tea", "bad tea"]
    assert all_lines(write("pandas.csv", [",1,2", "0,no,good tea"]), second) == ["good tea"]
    with pytest.raises(UserError, match=r"is a header.*--text-field 'body'"):
        all_lines(write("a.csv", ["id,body", "1,good tea"]), second)


def test_a_column_that_may_be_a_count_is_named_and_a_named_one_can_be_declined(capsys):
    expected = clean_model(TEXTS)
    assert_same(model_of(write("a.csv", ["Anfrage,Anzahl", *each("{},{w}0")])), expected)
    assert "--weight-field 'Anzahl'" in capsys.readouterr().err
    write("a.csv", ["query,count", *each("{},{w}")])
    assert_same(model_of("a.csv", weight_field="none"), expected)


def test_remove_applies_to_each_line_in_any_format_and_chunk():
    expected = clean_model(TEXTS)
    write("a.txt", each("[noise] {} [cough {i}]"))
    write("a.jsonl", each('{{"text": "[noise] {} [cough {i}]"}}'))
    for name in "a.txt", "a.jsonl":
        assert_same(model_of(name, remove=r"\[[^]]*\]", chunk_bytes=256), expected)
    with pytest.raises(UserError, match="no regular expression"):
        ReadSettings(remove="(")


def test_ids_show_in_a_folder_with_a_line_to_a_file():
    for at, line in enumerate(each("utt{i} {}")[:9]):
        write(f"c/{at}.txt", [line])
    with pytest.raises(UserError, match=r"like the files beside it.*--format kaldi"):
        model_of("c")


def test_bars_set_cells_apart_where_the_text_has_more_commas():
    rows = [f'LJ{at}|"one, two, three, four|five' for at in range(3)]

    assert all_lines(write("a.csv", rows), ReadSettings(text_field="3")) == ["five"] * 3


@pytest.mark.parametrize(
    ("form", "options"),
    [
        ("u{i} {}", {"format": "kaldi"}),
        ("u{i} {}", {"remove": r"^\S+"}),
        ("{} {w}", {"weight_field": "last"}),
    ],
)
@pytest.mark.parametrize("is_clean", [False, True])
def test_the_lines_to_exclude_may_be_clean_or_in_the_form_of_the_corpus(form, options, is_clean):
    lines = each(form, ["a secret", "a b"])
    exclude = write("x.txt", ["a secret"] if is_clean else lines[:1])

    assert "secret" not in model_of(write("a.txt", lines), exclude=exclude, **options).vocabulary


@pytest.mark.parametrize("name", ["a.txt", "text", "a.csv", "a.tsv", "a.srt", "a.html", "a.stm"])
def test_any_lines_give_text_or_a_message(name):
    rng = random.Random(name)
    pieces = [
        *'\t,;| "<>[]-\r\0²٣',
        "  ",
        "7",
        "1:30",
        "u1",
        "word",
        "count",
        "<p a=1>",
        " --> ",
        "中",
    ]
    for _ in range(300):
        form = rng.choices([*pieces, "{i}", "{w}", "{0}", "{t}"], k=rng.randrange(1, 7))
        lines = each("".join(form), TEXTS[: rng.choice([1, 2, 3, 12])])
        lines[rng.randrange(len(lines))] = "".join(rng.choices(pieces, k=rng.randrange(4)))
        options = rng.choice(
            [{}, {"text_field": "2"}, {"weight_field": "last"}, {"split_sentences": True}]
        )
        with suppress(UserError):
            assert is_count_file(write(name, lines)) in (False, True)
        with suppress(UserError):
            assert not any("\n" in line for line in all_lines(name, PrepareSettings(**options)))


@pytest.mark.parametrize("form", ["{}", "spk01-utt{i:04} {}"])
def test_a_compressed_file_named_text_is_kaldis_only_if_it_has_ids(form):
    Path("text.gz").write_bytes(gzip.compress("\n".join(each(form)).encode()))
    write("clean.txt", TEXTS)
    assert_same(model_of("text.gz"), model_of("clean.txt", "expected"))
