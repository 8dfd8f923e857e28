"""A private, three-node SLURM on loopback. Several can run side by side."""

import os
import random
import signal
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field

import psutil
from launchers import TIMEOUT, program, require, wait_for
from servers import free_port, running

NODES = ["n1", "n2", "n3"]
CONFIG = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={port}
AuthType=auth/none
AuthInfo=cred_expire=5
CredType=cred/none
SlurmUser=root
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=1000
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
FirstJobId={first_job}
StateSaveLocation={folder}
SlurmdSpoolDir={folder}/%n/spool
TmpFS={folder}/%n
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/%n/pid
PartitionName=all Nodes=ALL Default=YES State=UP
PartitionName=cancelling Nodes=ALL PreemptMode=CANCEL GraceTime=30 State=UP
PartitionName=urgent Nodes=ALL PriorityTier=10 PreemptMode=OFF State=UP
"""
NODE = "NodeName={node} NodeHostname={host} NodeAddr=127.0.0.1 Port={port} CPUs=8 RealMemory=8000\n"


@dataclass
class Cluster:
    variables: dict  # these point SLURM's commands at it
    daemons: dict = field(default_factory=dict)  # each node's slurmd

    def ask(self, *command):
        """What one of SLURM's commands prints."""
        env = os.environ | self.variables
        done = subprocess.run(list(map(str, command)), env=env, capture_output=True, text=True, timeout=TIMEOUT)
        return done.stdout.strip()

    def state(self, job):
        time.sleep(0.1)  # tests ask in a loop
        return self.ask("squeue", "-h", "-t", "all", "-j", job, "-o", "%T")

    def mark_down(self, node):
        self.ask("scontrol", "update", f"nodename={node}", "state=down", "reason=test")

    def crash(self, node, silently=True):
        """Kill the node's daemons and tasks all at once. If not `silently`, srun hears of the tasks' deaths."""
        victims = {psutil.Process(self.daemons[node].pid)}
        for process in psutil.process_iter(["environ"]):
            variables = process.info["environ"] or {}
            if (variables.get("SLURM_CONF"), variables.get("SLURMD_NODENAME")) == (self.variables["SLURM_CONF"], node):
                with suppress(psutil.NoSuchProcess):
                    victims |= {
                        process,
                        *(up for up in process.parents()[:1] if silently and up.name() == "slurmstepd"),
                    }
        for number in (signal.SIGSTOP, signal.SIGKILL):
            # Youngest first: an orphan would be woken, and would report its parent's death.
            for process in sorted(victims, key=lambda process: (process.create_time(), process.pid), reverse=True):
                with suppress(psutil.NoSuchProcess):
                    process.send_signal(number)

    def clear(self):
        self.ask("scancel", "--me")
        wait_for(lambda: not self.ask("squeue", "-h"))


@contextmanager
def slurm_cluster(folder, settings="JobAcctGatherType=jobacct_gather/none"):
    """Gives the Cluster. `settings` are more lines for slurm.conf."""
    require(os.geteuid() == 0, "a private SLURM, which needs root,")
    host = socket.gethostname().partition(".")[0]
    config = folder / "slurm.conf"
    # MPI names its shared memory after the job's id, so no two clusters on a machine may share one.
    first_job = random.SystemRandom().randrange(1, 60_000_000)
    nodes = "".join(NODE.format(node=node, host=host, port=free_port()) for node in NODES)
    config.write_text(nodes + CONFIG.format(host=host, folder=folder, first_job=first_job, port=free_port()) + settings)
    cluster = Cluster({"SLURM_CONF": str(config)})
    env = os.environ | cluster.variables
    with ExitStack() as stack:
        stack.enter_context(running([program("slurmctld"), "-D", "-i"], folder, env))
        for node in NODES:
            (folder / node / "spool").mkdir(parents=True)
            daemon = running([program("slurmd"), "-D", "-N", node], folder / node, env)
            cluster.daemons[node] = stack.enter_context(daemon)
        wait_for(lambda: cluster.ask("sinfo", "-h", "-o", "%T") == "idle")
        try:
            yield cluster
        finally:
            cluster.clear()
