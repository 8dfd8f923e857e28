"""The life of one local kid: join the others, then run what the supervisor sends."""

import os
import pickle
import queue
import select
import signal
import socket
import sys
import threading
import time
from functools import partial
from typing import NoReturn

from mapducer.base.errors import MapducerError, flush_output, write_whole_lines
from mapducer.base.pickling import pickled
from mapducer.cluster import leftovers, signals
from mapducer.cluster.local_world import LocalWorld, read_frame, send
from mapducer.cluster.shipping import unship
from mapducer.cluster.world import World, dumps

_ORPHAN_SECONDS = 2


def main() -> None:
    supervisor = socket.socket(fileno=int(sys.argv[1]))
    _keep_private(supervisor)
    write_whole_lines()
    with signals.caught():
        rank, size, sys.argv = pickle.loads(read_frame(supervisor))
        peers = {peer: _accept(supervisor) for peer in range(size) if peer != rank}
        if rank == 0:
            send(supervisor, dumps(hash("text")))

        def give_up(error: MapducerError) -> NoReturn:
            send(supervisor, dumps((None, error, True)))
            os._exit(1)

        world = LocalWorld(rank, peers, give_up)
        orders: queue.SimpleQueue[bytearray] = queue.SimpleQueue()
        threading.Thread(target=_take_orders, args=(supervisor, orders), daemon=True).start()
        while order := orders.get():
            signals.forget()  # one that came while idle was meant for the supervisor
            try:
                answer = world.run(partial(_obey, order, orders.get(), world))
            except MapducerError as error:
                answer = dumps((None, error, False))
            flush_output()
            send(supervisor, answer)
        signals.forget()
    if not leftovers.threads_ended():
        leftovers.run_exit_handlers()
        os._exit(0)


def _obey(order: bytearray, arguments: bytearray, world: World) -> bytes:
    result = unship(order)(world, *pickle.loads(arguments))
    return pickled((None if world.rank else result, None, False))


def _keep_private(line: socket.socket) -> None:
    """A child of user code that held this socket open would hide our death."""
    line.set_inheritable(False)
    line.setblocking(True)
    os.register_at_fork(after_in_child=line.close)


def _accept(supervisor: socket.socket) -> socket.socket:
    peer = socket.socket(fileno=socket.recv_fds(supervisor, 1, 1)[1][0])
    _keep_private(peer)
    supervisor.sendall(b".")
    return peer


def _next_order(supervisor: socket.socket) -> bytearray:
    """One long read would keep the socket open after a task had closed it, and the supervisor would never know."""
    line = select.poll()
    line.register(supervisor, select.POLLIN)
    while not line.poll(1000):
        pass
    return read_frame(supervisor)


def _take_orders(supervisor: socket.socket, orders: queue.SimpleQueue[bytearray]) -> None:
    try:
        while order := _next_order(supervisor):
            orders.put(order)
        orders.put(order)
    except OSError:
        # The supervisor is gone: clean up if that is quick, and end either way.
        orders.put(bytearray())
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)
        time.sleep(_ORPHAN_SECONDS)
        leftovers.end_children()
        os._exit(1)
