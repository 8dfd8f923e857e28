"""What makes a stage, and each of its tasks, the same as one in an earlier run."""

import hashlib
import sys
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from mapducer.plan.fingerprint import HASH_SEED, Variables, digests, discount_task_changes
from mapducer.plan.interfaces import Code
from mapducer.plan.nodes import Node, Read, is_stored, leaves, lineage


def digest(*parts: object) -> str:
    return hashlib.blake2b(ascii(parts).encode(), digest_size=16).hexdigest()


class Key(NamedTuple):
    """Names a piece of work, with and without the code that does it."""

    exact: str
    trusting: str

    def then(self, *parts: object) -> "Key":
        return Key(digest(self.exact, parts), digest(self.trusting, parts))

    def then_with(self, other: "Key") -> "Key":
        return Key(*map(digest, self, other))


class Identity(NamedTuple):
    """A stage, apart from the splits that it reads: each task adds its own."""

    key: Key
    place: str  # the same for the stage that stood here in an earlier run, whatever has changed
    parts: dict[str, str]  # a digest of each thing that counts, under a name for messages

    def change_since(self, earlier: "Identity") -> str:
        """Names what differs. A part that only one of them has mostly follows from a change to one that both have."""
        now, before = self.parts, earlier.parts
        labels = [*(label for label in now if label in before), *now, *before]
        return next((label for label in labels if now.get(label) != before.get(label)), "the input")


def code_parts(holders: Iterable[object], hash_seed: object, variables: Variables | None = None) -> dict[str, str]:
    """A digest of each thing that decides what these functions do."""
    parts: dict[str, str] = {}
    for holder in filter(None, holders):
        for label, value in digests(holder, variables).items():
            parts[label] = digest(parts[label], value) if label in parts else value
    return parts | {HASH_SEED: digest(hash_seed)} if HASH_SEED in parts else parts


_contents: WeakKeyDictionary[Any, str] = WeakKeyDictionary()


def content_digest(sealed: Code[Any]) -> str:
    """A digest of a sealed value. Its pickle would not do: that of a set or a script's class differs in each run."""
    if sealed not in _contents:
        _contents[sealed] = digest(sorted(digests(sealed.open()).items()))
    return _contents[sealed]


class Identities:
    """Names a script's stages in turn. A stage that is run twice has two names, as it may draw or act twice."""

    def __init__(self, surroundings: dict[str, str], hash_seed: object) -> None:
        """`surroundings` are parts that every stage depends on. `hash_seed` stands for that of the ranks."""
        self._hash_seed = hash_seed
        self._variables: Variables = {}  # those that the latest stage's functions reach
        self._surroundings = surroundings | {"Python's version": digest(sys.version_info[:2])}
        self._finished: Counter[str] = Counter()
        self._history = ""  # the input of the actions so far

    def of(
        self, kind: object, node: Node, output: Iterable[object], upstream: Callable[[Node], Key | None]
    ) -> Identity | None:
        """The stage that reads `node`, and passes it through the functions in `output`. None if it has no name."""
        nodes = list(lineage([node], is_stored))
        earlier = [upstream(node) for node in nodes if is_stored(node)]
        if None in earlier:
            return None
        places = {node.id: place for place, node in enumerate(nodes)}
        running = [node for node in nodes if not is_stored(node)]
        shape = [(type(node).__name__, [places[parent.id] for parent in node.parents]) for node in running]
        options = {"an option": digest([node.options for node in nodes]), **self._surroundings}
        self._variables = {}
        code = code_parts([*(node.code for node in running), *output], self._hash_seed, self._variables)
        exact, trusting = ([key[at] for key in filter(None, earlier)] for at in range(2))
        names = [
            digest(kind, shape, options, sorted(code.items()), exact),
            digest(kind, shape, options, trusting, self._history),
            digest(kind, shape),
        ]
        exact_name, trusting_name, place = (f"{name}-{self._finished[name]}" for name in names)
        return Identity(Key(exact_name, trusting_name), place, options | code)

    def after_action(self, key: Key) -> None:
        """A later stage may use its result, and a value that differs because the input does is not to be trusted."""
        self._history = digest(self._history, key.trusting)

    def of_code(self, holders: Iterable[object]) -> str:
        return digest(sorted(code_parts(holders, self._hash_seed).items()))

    def of_result(self, node: Node, options: object) -> str | None:
        """Names all that a plan computes, however many ranks share it out."""
        nodes = list(lineage([node]))
        inputs = hashlib.blake2b()
        for split in (split for node in nodes if isinstance(node, Read) for split in node.splits):
            if (identity := split.identity) is None:
                return None
            inputs.update(ascii(identity).encode())
        holders = [getattr(node, name, None) for node in nodes for name in ("code", "combiner", "function")]
        return digest(self.of_code(holders), inputs.digest(), options, self._surroundings)

    def finished(self, identity: Identity, ran_here: bool = False) -> None:
        """`ran_here` says that its tasks have just run in this process, and may have filled the script's variables."""
        variables, self._variables = self._variables, {}
        if ran_here:
            discount_task_changes(variables)
        self._finished.update(name.partition("-")[0] for name in (*identity.key, identity.place))


def partition_keys(node: Node, partitions: range) -> list[bytes] | None:
    """A digest of each partition's input. None if a split cannot tell whether its data has changed."""
    readers = {node.id: place for place, node in enumerate(lineage([node], is_stored))}
    keys = []
    for at in partitions:
        inputs: list[object] = []
        for leaf, some in leaves(node, range(at, at + 1)):
            found = [leaf.splits[at].identity for at in some] if isinstance(leaf, Read) else [some]
            if None in found:
                return None
            inputs.append((readers[leaf.id], found))
        keys.append(bytes.fromhex(digest(inputs)))
    return keys


def task_key(keys: list[bytes]) -> tuple[bytes, bytes]:
    return keys[0], hashlib.blake2b(b"".join(keys), digest_size=16).digest()
