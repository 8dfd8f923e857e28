"""What Hadoop streaming's options mean: the programs of a job, and the form of the lines between them."""

import os
from dataclasses import dataclass, field

from mapducer.api.streaming import plan
from mapducer.api.streaming.hadoop import aggregate
from mapducer.api.streaming.hadoop.codec import KeyedLines, Rejoin, with_lf
from mapducer.api.streaming.hadoop.layout import KeyEnd, KeySpec, Layout, key_specs
from mapducer.api.streaming.hadoop.programs import JOB_ID, Command, Identity, Site, url_of, words_of
from mapducer.api.streaming.hadoop.properties import Properties, as_variables, assignment, java_class, unsupported
from mapducer.base.errors import UsageError
from mapducer.io.work_folder import Shipped

_REDUCES = "mapreduce.job.reduces"
_CODECS = {"GzipCodec": "gz", "BZip2Codec": "bz2", "ZStandardCodec": "zst"}
_JAVA_PACKAGES = ("org.", "com.", "net.", "edu.")


@dataclass
class Options:
    """Hadoop's own, as they were typed."""

    input: list[str]
    output: str
    mapper: str | None = None
    reducer: str | None = None
    combiner: str | None = None
    reducers: str | None = None
    partitioner: str | None = None
    inputformat: str = "TextInputFormat"
    outputformat: str = "TextOutputFormat"
    properties: list[str] = field(default_factory=list)
    cmdenv: list[str] = field(default_factory=list)
    files: list[str] = field(default_factory=list)
    archives: list[str] = field(default_factory=list)


class Job:
    """Reads every property that it supports, so that `properties.refuse_the_rest` knows the others."""

    def __init__(self, options: Options, properties: Properties, scratch: str | None) -> None:
        self._options, self._properties = options, properties
        if options.reducers is not None or options.reducer == "NONE":
            properties.values[_REDUCES] = "0" if options.reducer == "NONE" else str(options.reducers)
        self._reducers = properties.count(_REDUCES, 1, least=0)
        self._site = self._read_site(scratch)
        self._written = properties.separator("mapreduce.output.textoutputformat.separator", may_be_empty=True)
        self._reduced = self._key_end("reduce")
        self._is_aggregate = (options.reducer or "").lower() == "aggregate"
        self._has_reducer = not self._is_aggregate and _is_command("-reducer", options.reducer, "IdentityReducer")
        self.compression = self._read_compression()
        self.mapper, self.codec = self._read_map_side()
        self.reducer = self._read_reducer()

    def _key_end(self, side: str) -> KeyEnd:
        separator = self._properties.separator(f"stream.{side}.output.field.separator")
        return KeyEnd(separator, max(1, self._properties.count(f"stream.num.{side}.output.key.fields", 1, least=0)))

    def _read_site(self, scratch: str | None) -> Site:
        options, properties = self._options, self._properties
        shipped: dict[str, Shipped] = {}
        urls: dict[str, list[str]] = {}
        for kind, lists in (("files", options.files), ("archives", options.archives)):
            for text in ",".join([*lists, properties.text(f"mapreduce.job.cache.{kind}")]).split(","):
                if text.strip():
                    file = Shipped.parse(text, unpack=kind == "archives")
                    link = f"#{file.name}" * ("#" in text)
                    urls.setdefault(f"mapreduce.job.cache.{kind}", []).append(url_of(file.path) + link)
                    if shipped.setdefault(file.name, file).path != file.path:
                        raise UsageError(f"two shipped files are named {file.name!r}; rename one with PATH#NAME")
        ours = {
            _REDUCES: str(self._reducers),
            "mapreduce.job.id": f"job_{JOB_ID}",
            "mapreduce.input.fileinputformat.inputdir": ",".join(map(url_of, ",".join(options.input).split(","))),
            "mapreduce.output.fileoutputformat.outputdir": url_of(options.output),
            **{name: ",".join(some) for name, some in urls.items()},
        }
        variables = as_variables(properties.values | ours) | dict(assignment("-cmdenv", one) for one in options.cmdenv)
        checks_status = properties.flag("stream.non.zero.exit.is.failure", True)
        return Site(os.getcwd(), scratch, tuple(shipped.values()), variables, checks_status)

    def _read_compression(self) -> str | None:
        java_class("-outputformat", self._options.outputformat, "TextOutputFormat")
        name = "mapreduce.output.fileoutputformat.compress"
        codec = self._properties.text(f"{name}.codec", "DefaultCodec")
        return _CODECS[java_class(f"-D {name}.codec", codec, *_CODECS)] if self._properties.flag(name, False) else None

    def _read_map_side(self) -> tuple[plan.Mapper, KeyedLines | None]:
        options, properties = self._options, self._properties
        has_keys = (
            java_class("-inputformat", options.inputformat, "TextInputFormat", "KeyValueTextInputFormat")[0] == "K"
        )
        stored = KeyEnd(properties.separator("mapreduce.input.keyvaluelinerecordreader.key.value.separator")[:1])
        shown = Rejoin(stored, properties.separator("stream.map.input.field.separator", may_be_empty=True))
        mapped = self._key_end("map")
        is_command = _is_command("-mapper", options.mapper, "IdentityMapper")
        if not is_command and has_keys:
            mapped = stored
        elif not is_command and not (self._has_reducer and self._reducers):
            raise unsupported("the identity mapper, whose keys are offsets in files,", "For the lines, use -mapper cat")
        layout = self._read_layout(mapped)
        codec = KeyedLines(self._reducers, layout) if self._reducers else None
        rejoin = None if codec else Rejoin(mapped, self._written)
        program = self._command("mapper", rejoin) if is_command else Identity(rejoin)
        combines = _is_command("-combiner", options.combiner, "IdentityReducer") and codec and not self._is_aggregate
        if combines and not self._has_reducer and layout.separator != self._reducer_separator():
            raise unsupported("a combiner with the identity reducer and other separators", "Use -reducer cat")
        combiner = self._command("combiner") if combines else None
        return plan.Mapper(program, codec, combiner, shown if has_keys and is_command else with_lf), codec

    def _reducer_separator(self) -> bytes:
        return self._properties.separator("stream.reduce.input.field.separator", may_be_empty=True)

    def _read_layout(self, mapped: KeyEnd) -> Layout:
        separator = self._reducer_separator()
        return Layout(
            mapped,
            mapped if mapped.separator == separator == self._reduced.separator else self._reduced,
            self._properties.separator("mapreduce.map.output.key.field.separator"),
            self._read_partitioner(),
            self._read_comparator(),
            aggregate.SEPARATOR if self._is_aggregate else separator if self._has_reducer else self._written,
        )

    def _specs(self, name: str) -> tuple[KeySpec, ...]:
        return key_specs(name, self._properties.text(name))

    def _read_partitioner(self) -> tuple[KeySpec, ...] | None:
        name = self._options.partitioner or self._properties.text("mapred.partitioner.class", "HashPartitioner")
        self._properties.text("mapred.partitioner.class")
        self._properties.text(options := "mapreduce.partition.keypartitioner.options")
        if java_class("-partitioner", name, "HashPartitioner", "KeyFieldBasedPartitioner") == "HashPartitioner":
            return None
        if "num.key.fields.for.partition" not in self._properties.values:
            return self._specs(options)
        fields = self._properties.count("num.key.fields.for.partition", 0, least=0)
        return (KeySpec(last_field=fields),) if fields else ()

    def _read_comparator(self) -> tuple[KeySpec, ...]:
        self._properties.text(options := "mapreduce.partition.keycomparator.options")
        if name := self._properties.text(option := "mapreduce.job.output.key.comparator.class"):
            java_class(f"-D {option}", name, "KeyFieldBasedComparator")
        if name and self._is_aggregate:
            raise unsupported("a comparator with -reducer aggregate", "Sort the result in a second job")
        return self._specs(options) if name else ()

    def _read_reducer(self) -> plan.Program:
        if self._has_reducer and self._reducers:
            return self._command("reducer", Rejoin(self._reduced, self._written))
        return aggregate.Aggregate(self._written) if self._is_aggregate else Identity()

    def _command(self, role: str, rejoin: Rejoin | None = None) -> Command:
        words = {name: words_of(getattr(self._options, name) or "") for name in ("mapper", "combiner", "reducer")}
        named = {name: set(map(os.path.normpath, some)) for name, some in words.items()}
        # An edit to the reducer's script leaves the mappers' checkpoint standing.
        others = set().union(*named.values()) - named[role]
        watched = [path for one in self._site.shipped if one.name not in others for path in one.files()]
        return Command(role, words[role], self._site, watched, rejoin)


def _is_command(option: str, text: str | None, identity: str) -> bool:
    if text is None or text == "NONE":
        return False
    if not words_of(text):
        raise UsageError(f'{option} must be a command, such as "python job.py", not {text!r}')
    if text.startswith(_JAVA_PACKAGES) and text.rpartition(".")[2][:1].isupper() and not os.path.exists(text):
        java_class(option, text, identity)
        return False
    return True
