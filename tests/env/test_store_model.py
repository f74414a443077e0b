"""Two users' stores in one file, checked against a dictionary each."""

import tempfile

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import Bundle, RuleBasedStateMachine, invariant, rule

from rlm_memory import MemoryStore
from rlm_memory.env.backups import problems
from rlm_memory.errors import NotFoundError

USERS = ["ada", "x' OR '1'='1"]
WORDS = ["apple", "birch", "cedar"]
users, words = st.sampled_from(USERS), st.sampled_from(WORDS)


class Stores(RuleBasedStateMachine):
    ids = Bundle("ids")

    def __init__(self):
        super().__init__()
        self.home = tempfile.TemporaryDirectory()
        self.stores = {user: MemoryStore(self.home.name, user=user) for user in USERS}
        self.past = {user: {} for user in USERS}
        self.current = {user: {} for user in USERS}

    def teardown(self):
        assert problems(self.stores["ada"]) == []
        for store in self.stores.values():
            store.close()
        self.home.cleanup()

    def succeeds(self, action, *arguments):
        try:
            action(*arguments)
        except NotFoundError:
            return False
        return True

    @rule(target=ids, user=users, word=words)
    def add(self, user, word):
        id = self.stores[user].add(word, type="episode", session_id="same").id
        self.current[user][id] = self.past[user][id] = word
        return id

    @rule(user=users, id=ids, word=words)
    def update(self, user, id, word):
        assert self.succeeds(self.stores[user].update, id, word) == (id in self.current[user])
        if id in self.current[user]:
            self.current[user][id] = self.past[user][id] = word

    @rule(user=users, id=ids)
    def forget(self, user, id):
        assert self.stores[user].forget(id) == bool(self.current[user].pop(id, None))

    @rule(user=users, id=ids)
    def restore(self, user, id):
        assert self.succeeds(self.stores[user].restore, id) == (id in self.past[user])
        if id in self.past[user]:
            self.current[user][id] = self.past[user][id]

    @rule(user=users, id=ids)
    def purge(self, user, id):
        assert self.succeeds(self.stores[user].purge, id) == bool(self.past[user].pop(id, None))
        self.current[user].pop(id, None)

    @rule(user=users)
    def purge_user(self, user):
        assert self.stores[user].purge(everything=True).memories == len(self.past[user])
        self.past[user], self.current[user] = {}, {}

    @rule(user=users, id=ids)
    def read_one(self, user, id):
        store, current = self.stores[user], self.current[user]
        assert getattr(store.get(id), "content", None) == current.get(id)
        assert (
            bool(store.versions(id)) == bool(store.changes(memory_id=id)) == (id in self.past[user])
        )
        assert self.succeeds(store.around, id) == (id in current)
        if id in current:
            assert {memory.id for memory in store.around(id, 99)} == current.keys()

    @rule(user=users)
    def read_the_table(self, user):
        table = self.stores[user].to_pandas()
        assert dict(zip(table["id"], table["content"], strict=True)) == self.current[user]

    @invariant()
    def every_listing_matches(self):
        for user, store in self.stores.items():
            current = self.current[user]
            for listing in (store.recall(), store.as_of("2999-01-01")):
                assert {memory.id: memory.content for memory in listing} == current
            assert sum(session.memories for session in store.sessions()) == len(current)
            for word in WORDS:
                hits = store.search(word, 99)
                assert {(hit.id, hit.content) for hit in hits} <= current.items()
                assert {hit.id for hit in hits} >= {id for id in current if current[id] == word}


TestStores = Stores.TestCase
TestStores.settings = settings(max_examples=15, stateful_step_count=25)
