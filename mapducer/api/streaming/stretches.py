"""Sharing the input out among a fixed number of mappers."""

from bisect import bisect_right
from collections.abc import Sequence

from mapducer.base.units import MIB
from mapducer.io import versions
from mapducer.io.file_table import FileTable
from mapducer.io.splits import FileSplit, Piece, Splits
from mapducer.plan.interfaces import Reader
from mapducer.plan.nodes import Read
from mapducer.runtime.runner import Runner

_SMALLEST_CHUNK = MIB
_CHUNKS_PER_MAPPER = 16

Place = tuple[str, int]  # a path, and an offset in it


def read(
    runner: Runner,
    files: FileTable,
    reader: Reader,
    mappers: int,
    whole_files: bool,
    totals: dict[str, int],
    paths: list[str],
) -> Read:
    """A partition for each mapper: a consecutive stretch of the input, of about the same size.

    A resumed job cuts where its first run did, so a file that has come, gone or changed costs only its own mappers.
    """
    sample = runner.settings.sample
    layout = f"{mappers} mappers of {paths}, {whole_files}, {sample}"
    if whole_files or sample:
        chunks = Splits.for_dataset(files, not whole_files and any(files.sizes), 1, sample)
    else:
        size = max(_SMALLEST_CHUNK, sum(files.sizes) // mappers // _CHUNKS_PER_MAPPER)
        chunks = Splits(files, runner.remember(f"chunks for {layout}", lambda: size))
    chosen: Sequence[FileSplit] = runner.read("mapper", chunks, reader, totals, paths).splits  # type: ignore[assignment]
    pieces = [piece for chunk in chosen for piece in chunk.pieces]
    cuts = runner.remember(f"cuts for {layout}", lambda: _even_cuts(pieces, mappers))
    shares: list[list[Piece]] = [[] for _ in range(mappers)]
    for piece in pieces:
        shares[bisect_right(cuts, (piece.file.path, piece.start))].append(piece)
    origin = chosen[0].origin if chosen else versions.Origin.now()
    node = Read("mapper", [FileSplit(tuple(share), origin) for share in shares], reader, totals)
    node.paths = paths
    return node


def _even_cuts(pieces: list[Piece], mappers: int) -> list[Place]:
    """Where each mapper after the first begins."""
    cuts: list[Place] = []
    total, before = sum(piece.size for piece in pieces), 0
    for piece in pieces:
        mapper = (before + piece.size // 2) * mappers // (total + 1)
        cuts += [(piece.file.path, piece.start)] * (mapper - len(cuts))
        before += piece.size
    return cuts
