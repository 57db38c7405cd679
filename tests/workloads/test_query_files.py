import gzip

import pytest

from dask_ballast.store.errors import BallastError
from dask_ballast.workloads.inputs.reading import ReadOptions
from dask_ballast.workloads.text.analyzer import tokens
from dask_ballast.workloads.text.corpus import open_corpus
from dask_ballast.workloads.text.queries import read_queries
from dask_ballast.workloads.text.records import distinct, everything

EXPECTED = [("1", ["red", "fox"]), ("2", ["blue,", "sky"])]


def written(folder, name, text):
    (folder / name).write_bytes(gzip.compress(text.encode()) if name.endswith(".gz") else text.encode())
    return folder / name


def words(records):
    return [(record.id, record.text.split()) for record in records]


def read_corpus(path):
    return words(distinct(open_corpus(path)(everything), "document"))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("c.jsonl.gz", '{"_id": "1", "title": "red", "text": "fox"}\n\n{"_id": 2, "title": null, "text": "blue, sky"}'),
        ("c.json", '\ufeff{"id": 1, "contents": "red fox"}\r\n{"ID": 2, "Contents": "blue, sky"}\r\n'),
        (
            "c.trec",
            "<DOC>\n<DOCNO> 1 </DOCNO>\n<TITLE>red</TITLE><AUTHOR>x</AUTHOR>\n<TEXT><P>fox</P></TEXT>\n"
            "</DOC><doc><docno>2</docno>blue&#44; sky</doc>",
        ),
        ("c.csv", 'My corpus\n\nText,Doc ID\n"red\nfox",1\n,\n"blue, sky",2\n'),
        ("c.csv", "id;title;text\r\n1;red;fox\r\n2;;blue, sky\r\n"),
        ("c.tsv", 'id\ttext\n1\t"red\n\nfox"\n2\t"blue, sky"\n'),
        ("c.csv", 'id,title,description\n1,red,fox\n2,"blue,",sky\n'),
        ("c.jsonl", '{"id": 1, "abstract": "red", "body": "fox"}\n{"id": 2, "abstract": "blue, sky"}'),
        (
            "c.trec",
            "<doc><docno>1</docno><head>red</head><text>fox</text></doc><doc><docno>2</docno><title>blue,</title>sky</doc>",
        ),
        ("c.tsv", "1\tred\tfox\n2\tblue, sky\n"),
    ],
)
def test_every_form_of_corpus_gives_the_same_documents(tmp_path, name, text):
    path = written(tmp_path, name, text)
    assert read_corpus(path) == EXPECTED
    assert words(open_corpus(path)(lambda position: position == 1)) == EXPECTED[1:]


def test_a_stray_quote_in_a_tsv_file_swallows_no_rows(tmp_path):
    path = written(tmp_path, "c.tsv", 'id\ttext\n1\t"Heroes is\n2\t"a" song\n3\tof 12"\n4\t"end')
    assert [text for _, text in read_corpus(path)] == [['"Heroes', "is"], ['"a"', "song"], ["of", '12"'], ['"end']]


def test_a_corpus_that_gives_only_titles_is_warned_of(tmp_path):
    with pytest.warns(UserWarning, match="only the title is indexed.*plot"):
        open_corpus(written(tmp_path, "c.csv", "id,title,plot\n1,red,fox\n"))


def test_vowel_signs_do_not_cut_words():
    assert tokens("हिन्दी की किताब, Größe") == ["हिन्दी", "की", "किताब", "größe"]


def test_a_folder_is_a_corpus_of_its_visible_files(tmp_path):
    (tmp_path / "sub").mkdir()
    for name in ("b.txt", "sub/a.txt.gz", ".DS_Store"):
        written(tmp_path, name, "red fox")
    assert read_corpus(tmp_path) == [("b.txt", ["red", "fox"]), ("sub/a.txt.gz", ["red", "fox"])]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("q.txt", "red fox\r\n\r\nblue, sky\r\n"),
        ("q.txt", "1:red fox\n2: blue, sky"),
        ("q.tsv", "1\tred fox\n2\tblue, sky\n"),
        ("q.csv", 'qid,query\n1,red fox\n2,"blue, sky"\n'),
        ("q.csv", "Query\nred fox\nblue, sky\n"),
        ("q.jsonl", '{"_id": "1", "text": "red fox", "metadata": {}}\n{"_id": "2", "text": "blue, sky"}\n'),
        (
            "topics",
            "<top>\n<num> Number: 1\n<title> red fox\n<desc> More\n</top>\n"
            "<top><num>2</num><title>blue, sky</title></top>",
        ),
    ],
)
def test_every_form_of_queries_gives_the_same_queries(tmp_path, name, text):
    assert words(read_queries(written(tmp_path, name, text))) == EXPECTED


def test_a_colon_in_a_plain_query_makes_no_id(tmp_path):
    assert words(read_queries(written(tmp_path, "q.txt", "note: red\nhint: blue\n")))[1] == ("2", ["hint:", "blue"])


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("c.jsonl", '{"_id": "a", "text": ""}\n{"_id": "a", "text": ""}', "line 2: the document id 'a' is repeated"),
        ("c.jsonl", '{"_id": "a", "text": ""}\n{"_id": ', "line 2: is not JSON"),
        ("c.jsonl", '{"name": "a"}', 'line 1: needs an object with "_id"'),
        ("c.trec", "<doc><docno>1</docno></doc>\n<doc>\n", "line 2: <doc> is never closed"),
        ("c.csv", "id,text\n1,red,fox\n", "line 2: has 3 fields"),
        ("c.csv", 'id,text\n1,"red\n2,fox\n', "line 2.*quotes"),
        ("c.txt", "just words\n", "needs a header"),
        ("c.txt", "\n", "no documents"),
    ],
)
def test_a_bad_corpus_is_refused_with_its_place(tmp_path, name, text, message):
    with pytest.raises(BallastError, match=message):
        read_corpus(written(tmp_path, name, text))


def test_real_query_logs_are_read_whole(data):
    counts = [
        len(read_queries(path, ReadOptions(undecodable="replace"))) for path in sorted((data / "query-logs").iterdir())
    ]
    assert counts == [10_000, 10_000, 6980]
