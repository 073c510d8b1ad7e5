"""The process in which a sweep's loop runs, one run after another. The gateway starts it."""

import contextlib
import gc
import logging
import socket
import sys
import uuid
import warnings
from pathlib import Path

import optuna

from ipyray_runtime import log, registry
from ipyray_runtime.client.gateway import Client
from ipyray_runtime.client.presence import Presence, hello
from ipyray_runtime.errors import IpyrayError, SweepFailed
from ipyray_runtime.protocol import sweeps_pb2 as spb
from ipyray_runtime.protocol.faults import to_fault
from ipyray_runtime.sweeps.loop import trial_driver
from ipyray_runtime.sweeps.loop.pipe import GatewayPipe
from ipyray_runtime.sweeps.loop.tuner_driver import TunerDriver
from ipyray_runtime.sweeps.store import inputs, runs
from ipyray_runtime.sweeps.store.journal import JournalWriter


def main(cluster_folder: str, descriptor: str) -> None:
    log.send_to(logging.StreamHandler())
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
    cluster = registry.read(Path(cluster_folder))
    if cluster is None:
        sys.exit("the cluster has stopped")
    channel = socket.socket(fileno=int(descriptor))
    channel.set_inheritable(False)
    pipe = GatewayPipe(channel, Client(cluster), f"sweep-{uuid.uuid4().hex}")
    Presence(pipe.client, hello(pipe.identity))
    gc.freeze()  # Collections need not walk Optuna's and NumPy's modules again.
    while True:
        if not isinstance(command := pipe.take(None), spb.SweepCommand):
            continue  # a late event of the last run
        fault = None
        try:
            _drive(cluster, pipe, command)
        except IpyrayError as error:
            pipe.send_answers(error)
            fault = to_fault(error)
        pipe.send(spb.LoopMessage(closed=True, fault=fault, reusable=pipe.reusable))


def _drive(cluster: registry.ClusterRecord, pipe: GatewayPipe, command: spb.SweepCommand) -> None:
    """Open a run, and take commands and events until it no longer runs."""
    try:
        run = runs.find(Path(cluster.home), command.run)
        pipe.credentials = command.credentials
        with contextlib.closing(JournalWriter(run)) as writer:
            if command.job.HasField("work"):
                inputs.save(pipe.client, run, command.job, command.search)
                writer.note("sweep", {"environment": dict(command.environment)})
            elif command.job.ListFields():
                inputs.amend(run, command.job)
            if run.manifest.engine == "tuner":
                TunerDriver(writer, pipe).run(command)
            else:
                trial_driver.drive(writer, pipe, command)
    except IpyrayError:
        raise  # A RemoteTimeout is an OSError too.
    except OSError as error:
        raise IpyrayError(
            f"sweep `{command.run.rpartition('-')[0]}` is paused, because its results cannot be "
            f"written to the disk that holds {registry.home()}: {error.strerror}. What was shown "
            "is safe. Make room, then run the cell again or call resume()."
        ) from None
    except Exception as error:
        log.logger.exception("the loop of %s failed", command.run)
        raise SweepFailed(
            f"sweep `{command.run.rpartition('-')[0]}` is paused, because ipyray's own code that "
            f"steers it failed with {type(error).__name__}: {error}\nWhat was shown is safe. The "
            f"traceback is in {cluster.record_dir / 'sweeps.log'}."
        ) from None


if __name__ == "__main__":
    main(*sys.argv[1:])
