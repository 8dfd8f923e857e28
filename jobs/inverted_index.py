"""For each word, in lower case, list the files that hold it: `word count path,path,...`."""

from wordcount import count_words, passages

from mapducer import Batch, job_parser, mapducer


def mapfunc(path, handle):
    for text in passages(handle):
        for words, _ in count_words(text.lower()):
            yield Batch(words, path)


def reducefunc(word, paths):
    paths = dict.fromkeys(paths)  # they arrive sorted, and a big file comes more than once
    return f"{len(paths)} {','.join(paths)}"


if __name__ == "__main__":
    mapducer(mapfunc, reducefunc, **vars(job_parser(__doc__).parse_args()))
