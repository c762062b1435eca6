import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from nextword.storage.page_cache import PageCache


def pages():
    return list(Path(os.environ["XDG_CACHE_HOME"]).rglob("*.page"))


def test_readers_that_lack_a_page_at_one_time_share_one_fetch():
    fetches = []

    def fetch():
        fetches.append(time.sleep(0.05))
        return b"text"

    with ThreadPoolExecutor(4) as pool:
        read = list(pool.map(lambda _: bytes(PageCache(1000).get("key", fetch)), range(4)))
    assert read == [b"text"] * 4 and len(fetches) == 1


def test_the_cache_never_passes_its_limit_and_a_damaged_page_is_fetched_again():
    cache = PageCache(1000)
    for number in range(30):
        assert cache.get(str(number), lambda: b"x" * 100) == b"x" * 100
        assert 0 < sum(page.stat().st_size for page in pages()) <= 1000
    for page in pages():
        page.write_bytes(b"y" + page.read_bytes()[1:])
    assert cache.get("29", lambda: b"fetched again") == b"fetched again"
    assert PageCache(0).get("uncached", lambda: b"text") == b"text"
