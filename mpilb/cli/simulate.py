"""`mpilb simulate`: what a recorded job would do on another cluster."""

import os
from typing import Annotated

from typer import Argument

from mpilb.cli.command import BalanceOption, ReportOption, SummaryOption, TraceOption
from mpilb.graph import Balance


def simulate(
    recording: Annotated[str, Argument(metavar="TRACE.json", help="From --trace of a real run.")],
    cluster: Annotated[str, Argument(metavar="CLUSTER.toml", help="The hosts to run it on.")],
    balance: BalanceOption = "dynamic",
    summary: SummaryOption = None,
    report: ReportOption = None,
    trace: TraceOption = None,
) -> None:
    """Predict what a job would do on a cluster that you describe."""
    from mpilb.api.options import check_targets
    from mpilb.formats.files import InputFile
    from mpilb.report.findings import findings
    from mpilb.report.records import record_paths, write_records
    from mpilb.simulator.description import read_description
    from mpilb.simulator.recording import read_recording
    from mpilb.simulator.simulation import Simulation

    recording, cluster = map(os.path.expanduser, (recording, cluster))
    simulation = Simulation(read_recording(recording), read_description(cluster), Balance(balance))
    paths = record_paths({"summary": summary, "report": report, "trace": trace})
    inputs = [InputFile(name, 0, 0, name) for name in (recording, cluster)]
    check_targets(None, list(paths.values()), inputs)
    figures, simulated = simulation.run()
    write_records(paths, figures, simulated, print)
    for sentence in findings(simulated):
        print("".join(filter(str.isprintable, sentence)))
