"""Runs commands on Beam's job service, and writes how each ended to outcomes.json."""

import io
import json
import os
import signal
import sys
import threading
from contextlib import redirect_stderr
from pathlib import Path

from apache_beam.portability.api import beam_job_api_pb2
from apache_beam.runners.portability.local_job_service import LocalJobServicer

from nextword_cli.main import main


class Service(LocalJobServicer):
    interrupts, cancels = False, 0

    def GetMessageStream(self, request, context=None):
        if self.interrupts:  # the command is now waiting for its job
            threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
        return super().GetMessageStream(request, context)

    def Cancel(self, request, context=None):
        self.cancels += 1
        return super().Cancel(request, context)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)
    service, outcomes = Service(), {}
    options = ["--runner=PortableRunner", "--environment_type=LOOPBACK"]
    options += [f"--job_endpoint=localhost:{service.start_grpc_server()}"]
    for name, words in sorted(json.loads(sys.argv[1]).items(), key=lambda j: j[0] == "interrupted"):
        service.interrupts, before = name == "interrupted", len(service._jobs)
        with redirect_stderr(io.StringIO()) as err:
            status = main([*words, "--", *options])
        jobs = [*service._jobs.values()][before:]
        states = [beam_job_api_pb2.JobState.Enum.Name(job.state) for job in jobs]
        outcomes[name] = {"status": status, "err": err.getvalue(), "jobs": states}
        outcomes[name]["cancels"] = service.cancels
    Path("outcomes.json").write_text(json.dumps(outcomes))
    os._exit(0)
