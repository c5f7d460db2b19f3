import json
import shutil
from collections import defaultdict

import pytest

from rowcall.configs.errors import InputError
from rowcall.rewards.scorer.values.text import normalise, shows
from rowcall.rollout.data.dataset import Dataset
from rowcall.rollout.data.importers.airports import import_airports
from rowcall.rollout.data.importers.factbook import import_factbook
from rowcall.rollout.data.importers.wikitables import import_wikitables
from rowcall.rollout.search.corpus import Page
from rowcall.rollout.search.snippets import snippet

PAGES = [
    Page("Zürich", "The largest city of Switzerland."),
    Page("北京", "北京是中华人民共和国的首都。"),
    Page("上海", "上海是一个港口城市。"),
    Page("ko", "우리 학교에는 수영장이 있고, 책을 빌려 줍니다."),
    Page("ja", "駅のちかくにパンやとコーヒーショップがあります。"),
    Page("th", "ตลาดนี้ขายมะม่วงทุกวัน"),
    Page("Long", "First part.", url="https://example.org/long"),
    Page("Long", "Second part.", url="https://example.org/long"),
]


@pytest.fixture
def small(towns, tmp_path):
    return Dataset.write(tmp_path / "small", towns.split("train")[:2], PAGES)


@pytest.mark.parametrize(
    ("query", "titles"),
    [
        ("zurich", ["Zürich"]),
        ("CITIES", ["Zürich"]),
        ("首都", ["北京"]),
        *[(query, ["ko"]) for query in ("학교", "수영장은", "책")],
        *[(query, ["ja"]) for query in ("コーヒー", "ｺｰﾋｰ", "ちかく")],
        ("มะม่วง", ["th"]),
        ('title:"zurich AND (*', ["Zürich"]),
        ("?!", []),
    ],
)
def test_search_reads_any_query_as_plain_words(small, query, titles):
    assert [(page.title, page.text) for page, _ in small.corpus.search(query, 5)] == [
        (page.title, page.text) for page in PAGES if page.title in titles
    ]


def test_passages_with_one_address_are_visited_as_one_page(small):
    assert small.corpus.visit("https://example.org/long").text == "First part.\nSecond part."
    assert small.corpus.visit("Long") is None


def test_a_title_with_odd_spaces_can_be_visited(towns, tmp_path):
    dataset = Dataset.write(tmp_path, towns.split("train"), [Page(" New\xa0York ", "A city.")])
    assert dataset.corpus.visit("New York").text == "A city."


def test_an_empty_corpus_is_refused(towns, tmp_path):
    with pytest.raises(InputError, match="has no pages"):
        Dataset.write(tmp_path, towns.split("train"), []).corpus.search("x", 1)


def test_a_snippet_holds_the_sentence_that_matches():
    page = Page("Oslo", "Oslo is old. " * 30 + "Its population is 717,710. " + "Oslo is cold. " * 30)
    assert "Its population is 717,710." in snippet(page, "Oslo population", 60)
    assert snippet(page, "Oslo", 25) == "Oslo is old. Oslo is old. …"


def test_an_edited_corpus_is_indexed_again(small):
    with (small.folder / "corpus.jsonl").open("a") as corpus:
        corpus.write('\n{"title": "Added", "text": "later"}\r\n')
    assert Dataset(small.folder).corpus.search("later", 1)[0].page.title == "Added"


def test_a_read_only_data_set_is_indexed_in_the_users_cache(small, tmp_path, monkeypatch):
    shutil.rmtree(small.folder / "index")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr("os.access", lambda *_: False)  # file modes do not bind root
    assert Dataset(small.folder).corpus.visit("Zürich") and not (small.folder / "index").exists()


def test_tasks_saved_on_windows_read_the_same(small):
    path = small.folder / "tasks.jsonl"
    path.write_bytes(path.read_text().replace("\n", "\r\n\r\n").encode("utf-8-sig"))
    assert Dataset(small.folder).tasks == small.tasks


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"key": ["town"]}, "line 2: the key town is not a gold column. Did you mean Town?"),
        ({"gold": {"columns": ["Town", "Tree"], "rows": [["A"]]}}, "line 2: gold row 1 needs"),
        ({"split": "dev"}, "line 2: split"),
        ({"version": 2}, "line 2: version"),
        ({}, "two tasks have the id"),
    ],
)
def test_a_bad_task_is_refused_with_its_line(small, change, message):
    path = small.folder / "tasks.jsonl"
    first = path.read_text().splitlines()[0]
    path.write_text(f"{first}\n{json.dumps(json.loads(first) | change)}\n")
    with pytest.raises(InputError) as error:
        Dataset(small.folder)
    assert message in str(error.value)


def test_an_import_never_replaces_a_data_set(small):
    with pytest.raises(InputError, match="already holds a data set"):
        Dataset.write(small.folder, [], [])


def test_wikitables_keeps_the_rows_and_columns_that_passages_support(tmp_path):
    people = [("Ann Lee", "Oslo", "7"), ("Bo Ek", "St. John 's", "8"), ("Cy Orr", "Rome", "9"), ("Di Poe", "Bern", "6")]
    links = {name: [f"/wiki/{name.replace(' ', '_')}"] for name, *_ in people[:3]}
    table = {
        "title": "Poets",
        "section_title": "Living",
        "header": [[name, []] for name in ("Rank", "Name [ 1 ]", "Born ( city )")],
        "data": [[[rank, []], [name, links.get(name, [])], [city, []]] for name, city, rank in people],
    }
    passages = {links[name][0]: f"{name} , a poet , was born in {city} in 1978 ." for name, city, _ in people[:3]}
    for folder, content in (("tables_tok", table), ("request_tok", passages)):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "poets.json").write_text(json.dumps(content))
    [task], pages = import_wikitables(tmp_path)
    assert task.gold.columns == ("Name", "Born (city)")
    assert task.gold.rows == (("Ann Lee", "Oslo"), ("Bo Ek", "St. John's"), ("Cy Orr", "Rome"))
    assert pages[-1] == Page("Poets: Living", "Ann Lee\nBo Ek\nCy Orr")


@pytest.mark.parametrize("note", ["; note - new", " in Elvish (Harbour in English)"])
def test_factbook_cells_are_the_bare_values(tmp_path, note):
    (tmp_path / "north-land").mkdir()
    for code, name, area in (("aa", "Aland", "90"), ("bb", "B&ocirc;land", "1.2 million"), ("cc", "Celand", "1,000")):
        names = {"conventional short form": {"text": "none"}, "conventional long form": {"text": name}}
        profile = {
            "Geography": {"Area": {"total ": {"text": f"{area} sq km"}}, "Coastline": {"text": "0 km (landlocked)"}},
            "Government": {"Country name": names, "Capital": {"name": {"text": f"<b>Port {code}</b>{note}"}}},
        }
        (tmp_path / "north-land" / f"{code}.json").write_text(json.dumps(profile))
    [task], _ = import_factbook(tmp_path)
    assert task.gold.rows == (
        ("Bôland", "Port bb", "0 km"),
        ("Celand", "Port cc", "0 km"),
        ("Aland", "Port aa", "0 km"),
    )


@pytest.mark.parametrize("name", ["airports", "factbook", "wikitables"])
def test_real_tasks_need_the_agents_and_splits_share_no_row(name, request):
    importers = {"factbook": import_factbook, "wikitables": import_wikitables}
    tasks, pages = (
        importers[name](request.getfixturevalue("upstream") / name) if name in importers else import_airports()
    )
    texts = [(normalise(page.title + page.text), f"{page.title} {page.text}") for page in pages]
    splits = defaultdict(set)
    for task in tasks:
        keys = [row[0] for row in task.gold.rows]
        assert not any(shows(task.question.partition(" with the columns ")[0], key) for key in keys)
        longest = normalise(max(keys, key=len))
        for text in (text for squeezed, text in texts if longest in squeezed):
            assert not all(shows(text, cell) for row in task.gold.rows for cell in row), task.id
        for key in keys:
            splits[normalise(key)].add(task.split)
    assert {len(names) for names in splits.values()} == {1}
    assert set.union(*splits.values()) == {"train", "validation", "test"}
