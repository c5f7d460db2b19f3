"""Each service against a local server. Page fetches get a fake resolver, and sockets that reach only that server."""

import asyncio
import gzip
import hashlib
import json
import os
import socket
import sqlite3
import time
from contextlib import asynccontextmanager, nullcontext

import pytest
from aiohttp import web
from aiohttp.abc import AbstractResolver
from aiohttp.test_utils import TestServer
from helpers import Script, call

from rowcall.configs.agents import AgentsConfig
from rowcall.configs.errors import InputError, OutageError
from rowcall.configs.search import SearchConfig
from rowcall.rollout.agents.dispatcher import Policies
from rowcall.rollout.agents.retrieval import RetrievalTools, evidence
from rowcall.rollout.play import Environment, play
from rowcall.rollout.search.web import fetch
from rowcall.rollout.search.web.blocking import is_blocked
from rowcall.rollout.search.web.errors import SpentError, UnavailableError
from rowcall.rollout.search.web.web import open_web

KEY, URL, PUBLIC = "sk-secret", "https://oslo.test/", "93.184.216.34"
FOUND = {
    "serper": {"organic": [{"title": "Oslo", "link": URL, "snippet": "A city.", "position": 1}, {"title": "No link"}]},
    "tavily": {"results": [{"title": "Oslo", "url": URL, "content": "A city.", "score": 0.9}]},
    "brave": {"web": {"results": [{"title": "Oslo", "url": URL, "description": "A city&#46;"}]}},
    "searxng": {"results": [{"title": "Oslo", "url": URL, "content": "A city."}], "unresponsive_engines": [["x", "y"]]},
    "retriever": {"result": [[{"document": {"contents": '"Oslo"\nA city.'}, "score": 7.0}]]},
}
NOTHING = {
    "serper": {"searchParameters": {}},
    "tavily": {"results": []},
    "brave": {"type": "search"},
    "searxng": {"results": [], "unresponsive_engines": []},
    "retriever": {"result": [[]]},
}
ARTICLE = "<p>Oslo is the capital of Norway, and it lies at the head of a fjord. It was founded around 1040.</p>"
HEAD = "<head><title>Oslo</title><script>steal()</script></head>"
HTML = f"<html>{HEAD}<body><nav>Menu</nav><article>{ARTICLE * 3}</article></body></html>"


@pytest.fixture(autouse=True)
def own_keys_and_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    for name in ("SERPER", "TAVILY", "BRAVE", "JINA"):
        monkeypatch.setenv(f"{name}_API_KEY", KEY)
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


class Service:
    """Gives its replies in turn, and then the last again."""

    def __init__(self, *replies):
        self.replies, self.requests, self.times = list(replies), [], []

    async def handle(self, request):
        self.requests.append((request, await request.json() if request.can_read_body else dict(request.query)))
        self.times.append(time.monotonic())
        reply = self.replies.pop(0) if len(self.replies) > 1 else self.replies[0]
        if callable(reply):
            return await reply(request)
        status, body, headers = reply if isinstance(reply, tuple) else (200, reply, {})
        return web.json_response(body, status=status, headers=headers)


class Names(AbstractResolver):
    def __init__(self, **addresses):
        self.addresses = addresses

    async def resolve(self, host, port=0, family=socket.AF_INET):
        address = self.addresses.get(host.removesuffix(".test"), PUBLIC)
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        return [{"hostname": host, "host": address, "port": port, "family": family, "proto": 0, "flags": 0}]

    async def close(self):
        pass


@asynccontextmanager
async def opened(tmp_path, service, engine="serper", names=None, **settings):
    app = web.Application()
    app.router.add_route("*", "/{path:.*}", service.handle)
    async with TestServer(app, host="127.0.0.1") as server:
        service.dialled, service.url = [], str(server.make_url(""))

        class Diverted(socket.socket):
            def __init__(self, *_):
                super().__init__(socket.AF_INET)

            def connect(self, address):
                service.dialled.append(address[0])
                return super().connect(("127.0.0.1", server.port))

        url = str(server.make_url("")).rstrip("/")
        own = {"url": url, "jina_url": url, "per_second": 1000, "jina_per_second": 1000, "retry_seconds": 0.6}
        fetcher = fetch.Fetcher(Names(**names or {}), Diverted)
        async with open_web(
            SearchConfig(engine=engine, **own | settings), tmp_path / "search.sqlite", fetcher
        ) as client:
            yield client


def use(tmp_path, service, job, **settings):
    async def run():
        async with opened(tmp_path, service, **settings) as client:
            return await job(client)

    return asyncio.run(run())


def search(tmp_path, service, engine, query="oslo", **settings):
    return use(tmp_path, service, lambda client: client.search(query, 5), engine=engine, **settings)


def visit(tmp_path, service, url="http://oslo.test/", **settings):
    return use(tmp_path, service, lambda client: client.visit(url), **settings)


def recorded(tmp_path):
    return sqlite3.connect(tmp_path / "search.sqlite").execute("SELECT count(hits) FROM replies").fetchone()[0]


def page(text=HTML, kind="text/html", **options):
    async def reply(_):
        return web.Response(body=text if isinstance(text, bytes) else text.encode(), content_type=kind, **options)

    return reply


@pytest.mark.parametrize(
    ("engine", "route", "header", "sent"),
    [
        ("serper", "POST /search", ("X-API-KEY", KEY), {"q": "oslo", "num": 5}),
        ("tavily", "POST /search", ("Authorization", f"Bearer {KEY}"), {"query": "oslo", "max_results": 5}),
        (
            "brave",
            "GET /res/v1/web/search",
            ("X-Subscription-Token", KEY),
            {"q": "oslo", "count": "5", "text_decorations": "false"},
        ),
        ("searxng", "GET /search", ("Authorization", None), {"q": "oslo", "format": "json"}),
        (
            "retriever",
            "POST /retrieve",
            ("Authorization", None),
            {"queries": ["oslo"], "topk": 5, "return_scores": True},
        ),
    ],
)
def test_results_and_no_results_are_read_and_cached(tmp_path, engine, route, header, sent):
    service = Service(FOUND[engine], NOTHING[engine], (500, {}, {}))
    for _ in range(2):
        [(found, _)] = search(tmp_path, service, engine)
        assert (found.title, found.text, found.address) == ("Oslo", "A city.", "Oslo" if engine == "retriever" else URL)
        assert search(tmp_path, service, engine, "nothing") == []
    [(request, body), _] = service.requests
    assert (f"{request.method} {request.path}", request.headers.get(header[0]), body) == (route, header[1], sent)


@pytest.mark.parametrize(
    ("engine", "status", "body", "error"),
    [
        ("serper", 403, {"message": f"Unauthorized {KEY}", "statusCode": 403}, SpentError),
        ("serper", 400, {"message": "Not enough credits", "statusCode": 400}, SpentError),
        ("serper", 400, {"message": "Query not allowed", "statusCode": 400}, UnavailableError),
        ("serper", 429, {"message": "Too many requests"}, OutageError),
        ("serper", 200, "<html>maintenance</html>", OutageError),
        *[("tavily", status, {"detail": {"error": "no"}}, SpentError) for status in (401, 403, 432, 433)],
        ("tavily", 400, {"detail": {"error": "bad query"}}, UnavailableError),
        ("tavily", 429, {"detail": {"error": "slow down"}}, OutageError),
        ("brave", 429, {"error": {"code": "QUOTA_LIMITED"}}, SpentError),
        ("brave", 402, {}, SpentError),
        ("brave", 422, {"error": {"code": "SUBSCRIPTION_TOKEN_INVALID"}}, SpentError),
        ("brave", 422, {"error": {"code": "VALIDATION"}}, UnavailableError),
        ("brave", 429, {"error": {"code": "RATE_LIMITED"}}, OutageError),
        ("searxng", 403, {}, SpentError),
        ("searxng", 400, {"error": "No query"}, UnavailableError),
        ("searxng", 302, {}, UnavailableError),
        ("searxng", 200, {"results": [], "unresponsive_engines": [["google", "CAPTCHA"]]}, OutageError),
        ("retriever", 500, {}, OutageError),
        ("retriever", 404, {}, SpentError),
    ],
)
def test_a_failure_is_told_apart_and_never_cached_or_taken_for_no_results(tmp_path, engine, status, body, error):
    service = Service((status, body, {"Location": "/elsewhere"}))
    with pytest.raises(error) as raised:
        search(tmp_path, service, engine)
    assert (len(service.requests) > 1) == (error is OutageError)
    assert KEY not in str(raised.value) and recorded(tmp_path) == 0
    assert search(tmp_path, Service(FOUND[engine]), engine)


@pytest.mark.parametrize(
    ("engine", "headers"), [("tavily", {"Retry-After": "1"}), ("brave", {"X-RateLimit-Reset": "1, 2000000"})]
)
def test_a_pause_that_the_service_asks_for_is_kept(tmp_path, engine, headers):
    service = Service((429, {"error": {"code": "RATE_LIMITED"}}, headers), FOUND[engine])
    assert search(tmp_path, service, engine, retry_seconds=5)
    assert service.times[1] - service.times[0] >= 0.95


@pytest.mark.parametrize(("engine", "field"), [("tavily", "query"), ("brave", "q")])
def test_a_long_query_is_cut_to_the_services_limit(tmp_path, engine, field):
    search(tmp_path, service := Service(FOUND[engine]), engine, "word " * 500)
    query = service.requests[0][1][field]
    assert len(query) <= 400 and (engine != "brave" or len(query.split()) <= 50)


def test_two_clients_share_one_limit_and_ask_once_for_the_same_query(tmp_path):
    async def crowd(client):
        async with open_web(client._config, tmp_path / "other.sqlite") as other:
            queries = [(own, f"{at} {n // 2}") for at, own in enumerate((client, other)) for n in range(32)]
            return await asyncio.gather(*(own.search(query, 5) for own, query in queries))

    assert all(use(tmp_path, service := Service(FOUND["serper"]), crowd, per_second=40))
    assert len(service.times) == 32 and service.times[-1] - service.times[0] > 0.85 * 31 / 40


def test_a_snippet_cut_inside_an_emoji_is_still_read(tmp_path):
    [hit] = search(tmp_path, Service({"organic": [{"link": URL, "snippet": "Fun \ud83d"}]}), "serper")
    assert hit.page.text == "Fun ?"


@pytest.mark.parametrize("field", ["contents", "content"])
def test_a_retriever_without_pages_gives_its_passages_as_one(tmp_path, field):
    flat = {"result": [[{field: f"Oslo\nPart {n}.", "url": URL} for n in (1, 2)]]}
    for replay in (False, True):
        found = visit(tmp_path, Service((404, {}, {}), flat), URL, engine="retriever", replay=replay)
        assert found.text == "Part 1.\nPart 2."


def test_a_retriever_with_pages_is_asked_for_them(tmp_path):
    service = Service({"result": [{"url": URL, "contents": "Oslo\nThe whole page."}]}, {"result": [None]})
    assert visit(tmp_path, service, URL, engine="retriever").text == "The whole page."
    assert visit(tmp_path, service, f"{URL}gone", engine="retriever") is None
    [(request, body), _] = service.requests
    assert (request.path, body) == ("/access", {"urls": [URL]})


@pytest.mark.parametrize(("suspended", "outage"), [(["one"], False), (["one", "two"], True)])
def test_searxng_has_no_results_while_one_web_engine_answers(tmp_path, suspended, outage):
    kinds = {"one": ["general", "web"], "two": ["general", "web"], "dictionary": ["general"], "maps": ["map"]}
    engines = [{"name": name, "enabled": True, "categories": own} for name, own in kinds.items()]

    async def reply(request):
        empty = {"results": [], "unresponsive_engines": [[name, "Suspended"] for name in suspended]}
        return web.json_response({"engines": engines} if request.path == "/config" else empty)

    with pytest.raises(OutageError) if outage else nullcontext():
        assert search(tmp_path, Service(reply), "searxng", retry_seconds=0.05) == []


def test_an_echoed_key_or_question_is_never_stored(tmp_path):
    service = Service({"organic": [{"link": f"{URL}?k={KEY}", "snippet": f"{KEY} asked: riddle"}]}, (400, "enigma", {}))
    for replay in (False, True):
        [(found, _)] = search(tmp_path, service, "serper", "riddle", replay=replay)
        assert (found.url, found.text) == (f"{URL}?k=***", "*** asked: riddle")
        with pytest.raises(UnavailableError, match="enigma"):
            search(tmp_path, service, "serper", "enigma", replay=replay)
    assert not any(word in (tmp_path / "search.sqlite").read_bytes() for word in (b"riddle", b"enigma"))


def test_a_record_of_the_first_format_replays(tmp_path):
    hits = json.dumps([[{"title": "Oslo", "text": "A city.", "url": URL}, 1.0]]).encode()
    with sqlite3.connect(tmp_path / "search.sqlite") as old:
        old.executescript("CREATE TABLE replies (id TEXT PRIMARY KEY, hits, failure); PRAGMA user_version = 1")
        old.execute(
            "INSERT INTO replies VALUES (?, ?, NULL)", (hashlib.sha256(b'["serper", "oslo", 5]').hexdigest(), hits)
        )
    for replay in (True, False):
        assert search(tmp_path, Service((500, {}, {})), "serper", replay=replay)[0].page.text == "A city."


@pytest.mark.parametrize(("damage", "error"), [("query_only = 1", InputError), ("max_page_count = 1", OSError)])
def test_a_failed_write_to_the_record_names_the_file(tmp_path, damage, error):
    def job(client):
        client._record._cache._database.execute(f"PRAGMA {damage}")
        return client.search("oslo", 5)

    with pytest.raises(error, match=r"search\.sqlite"):
        use(tmp_path, Service({"organic": [{"link": URL, "snippet": "long " * 9000}]}), job)


@pytest.mark.parametrize(
    ("address", "blocked"),
    [
        ("https://hf.co/datasets/lab/answers", True),
        ("https://datasets-server.huggingface.co/rows?dataset=lab/answers", True),
        ("https://huggingface.co/api/datasets/lab/answers/parquet", True),
        ("https://HF-Mirror.com/datasets/lab/answers", True),
        ("https://www.modelscope.cn/datasets/lab/answers", True),
        ("https://mirror.test/datasets/lab/answers/resolve/main/gold.csv", True),
        ("https://huggingface.co.:443//docs/../%2564atasets/lab/answers", True),
        ("https://archive.test/2026/https://hf.co/datasets/lab/answers", True),
        ("https://code.test/lab/DeepWideSearch/gold.csv", True),
        ("https://huggingface.co/Qwen/Qwen3-8B", False),
        ("https://statistics.test/api/datasets/population", False),
        ("https://shelf.co/datasets", False),
    ],
)
def test_the_hubs_data_sets_are_blocked_under_any_address(address, blocked):
    assert is_blocked(address, SearchConfig().blocked) == blocked
    assert not is_blocked(address, ())


def test_pages_come_through_a_proxy_and_private_ones_still_do_not(tmp_path, monkeypatch):
    service = Service(page(), (302, {}, {"Location": "http://inner.test/"}))

    async def job(client):
        monkeypatch.setenv("HTTP_PROXY", service.url)
        assert (await client.visit("http://oslo.test/")).title == "Oslo"
        for url in ("http://moved.test/", "http://10.0.0.5/", "http://wiki/"):
            with pytest.raises(UnavailableError, match="private and local"):
                await client.visit(url)

    use(tmp_path, service, job, names={"inner": "10.0.0.5"})
    assert ([request.host for request, _ in service.requests], service.dialled) == (["oslo.test", "moved.test"], [])


@pytest.mark.parametrize("warning", ["This page contains iframe that", "This page maybe not yet fully loaded"])
def test_a_short_page_through_jina_is_kept(tmp_path, warning):
    service = Service({"data": {"title": "Oslo", "content": "A city.", "warning": warning}})
    assert visit(tmp_path, service, pages="jina").text == "A city."


def test_a_page_is_fetched_without_its_menus_and_scripts(tmp_path):
    found = visit(tmp_path, Service((302, {}, {"Location": "http://moved.test/a"}), page()))
    assert (found.title, found.url) == ("Oslo", "http://moved.test/a")
    assert "founded around 1040" in found.text and "steal" not in found.text and "Menu" not in found.text


@pytest.mark.parametrize(
    "address",
    [
        "10.0.0.5",
        "127.0.0.1",
        "192.168.1.1",
        "169.254.7.7",
        "100.64.0.1",
        "0.0.0.0",
        "::1",
        "fd00::1",
        "::ffff:10.0.0.5",
        "64:ff9b::a00:5",
        "224.0.0.1",
    ],
)
@pytest.mark.parametrize("how", ["named", "literal", "redirected"])
def test_private_and_local_addresses_are_never_dialled(tmp_path, address, how):
    literal = f"http://[{address}]/" if ":" in address else f"http://{address}/"
    service = Service((302, {}, {"Location": "http://inner.test/"}), page())
    with pytest.raises(UnavailableError, match="private and local"):
        url = {"named": "http://inner.test/", "literal": literal, "redirected": "http://oslo.test/"}[how]
        visit(tmp_path, service, url, names={"inner": address})
    assert service.dialled == [PUBLIC] * (how == "redirected")


def test_only_web_addresses_are_visited_and_blocked_ones_are_never_shown(tmp_path):
    gold = "http://hub.test/datasets/answers"
    service = Service({"organic": [{"title": "Gold", "link": gold}]}, (302, {}, {"Location": gold}), page())
    assert search(tmp_path, service, "serper", blocked=["hub.test/datasets"]) == []
    for url in ("file:///etc/hostname", gold, "http://oslo.test/"):
        assert visit(tmp_path, service, url, blocked=["hub.test/datasets"]) is None


async def dripping(request):
    await (response := web.StreamResponse(headers={"Content-Type": "text/plain"})).prepare(request)
    for _ in range(20):
        await response.write(b"x")
        await asyncio.sleep(0.05)
    return response


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (
            page(gzip.compress(b"0" * 30 * 2**20), "text/plain", headers={"Content-Encoding": "gzip"}),
            "larger than 10 MB",
        ),
        (dripping, "took over"),
        (page(b"\x89PNG", "image/png"), "it is image/png"),
        (page(b"%PDF-broken", "application/pdf"), "cannot be read"),
        (page(status=404), "answered 404"),
        ((302, {}, {"Location": "/again"}), "redirects too many times"),
    ],
    ids=["large", "slow", "image", "pdf", "missing", "loop"],
)
def test_a_page_that_cannot_be_had_is_an_error_for_the_agent_and_is_not_cached(tmp_path, monkeypatch, reply, cause):
    monkeypatch.setattr(fetch, "MAX_SECONDS", 0.5 if reply is dripping else 20)
    with pytest.raises(UnavailableError, match=cause):
        visit(tmp_path, Service(reply))
    assert recorded(tmp_path) == 0


@pytest.mark.parametrize(
    ("reply", "error"),
    [
        (
            {"data": {"title": "x", "content": "Not Found", "warning": "Target URL returned error 404"}},
            UnavailableError,
        ),
        *[((status, {}, {}), UnavailableError) for status in (409, 413, 451)],
        *[((status, {}, {}), SpentError) for status in (401, 402)],
        ((503, {}, {}), OutageError),
        ((429, {}, {"Retry-After": "Fri, 01 Jan 2100 00:00:00 GMT"}), OutageError),
    ],
)
def test_jina_gives_pages_and_its_failures_are_told_apart(tmp_path, reply, error):
    with pytest.raises(error):
        visit(tmp_path, Service(reply), "http://oslo.test/#top", pages="jina")
    service = Service({"data": {"title": "Oslo", "url": URL, "content": "A city."}})
    assert visit(tmp_path, service, "http://oslo.test/#top", pages="jina").text == "A city."
    assert service.requests[0][1] == {"url": "http://oslo.test/#top"}


def episode_on(client, towns):
    finder = [
        call("search", query="oslo"),
        call("visit", page="http://oslo.test/", goal="founded") + call("visit", page="http://gone.test/"),
        call("add_rows", rows=[{"Town": "Oslo", "Founded": "1040"}]),
    ]
    script = Script(
        planner=[call("create_table", key=["Town"], columns=["Founded"]) + call("find_rows", task="x")], finder=finder
    )
    environment = Environment(RetrievalTools(client, AgentsConfig(page_chars=27)))
    return play(towns.split("train")[0], 0, Policies(script, script), environment, 0)


def test_a_recorded_run_replays_with_no_network_or_key_and_the_same_evidence(tmp_path, towns, monkeypatch):
    async def by_host(request):
        return await page(status=200 if request.host == "oslo.test" else 404)(request)

    live = use(tmp_path, Service(FOUND["serper"], by_host), lambda client: episode_on(client, towns))
    assert list(evidence(live.turns()))[-1] == (
        "http://oslo.test/",
        "[http://oslo.test/] Oslo\nIt was founded around 1040. …",
    )
    monkeypatch.delenv("SERPER_API_KEY")
    again = use(tmp_path, silent := Service((500, {}, {})), lambda client: episode_on(client, towns), replay=True)
    assert [turn.results for turn in again.turns()] == [turn.results for turn in live.turns()]
    assert again.writes == live.writes and not silent.requests
    with pytest.raises(InputError, match="has no reply to"):
        search(tmp_path, silent, "serper", "never asked", replay=True)


def test_a_spent_quota_stops_the_run_and_an_outage_leaves_the_episode_unscored(tmp_path, towns):
    with pytest.raises(SpentError):
        use(tmp_path, Service((400, {"message": "Not enough credits"}, {})), lambda client: episode_on(client, towns))
    episode = use(tmp_path, Service((503, {}, {})), lambda client: episode_on(client, towns))
    assert episode.score is None and "not answering" in episode.outage
