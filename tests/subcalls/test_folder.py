from rlm_memory.subcalls.storage import Folder


def test_work_that_outlives_a_purge_writes_nothing_back(store):
    earlier = Folder(store.settings, "cache")
    earlier.append("file", {"when": "before"})
    assert list(earlier.read("file")) == [{"when": "before"}]
    store.purge(store.add("tea").id)
    later = Folder(store.settings, "cache")
    later.append("file", {"when": "after"})
    earlier.append("file", {"when": "in flight"})
    assert list(later.read("file")) == [{"when": "after"}]
