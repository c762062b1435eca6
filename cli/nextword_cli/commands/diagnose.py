import argparse

from nextword.progress import note
from nextword.text.settings import ReadSettings
from nextword_cli.options import add_json, add_settings, read_settings
from nextword_cli.querying import print_json, print_table
from nextword_training.settings import DiagnoseSettings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", nargs="+", metavar="MODEL", help="neural models")
    parser.add_argument("--text", required=True, metavar="FILE", help="held-out text, or -")
    parser.add_argument("--out", required=True, metavar="DIR", help="for the chart and the table")
    add_settings(parser, DiagnoseSettings)
    add_json(parser)
    add_settings(parser, ReadSettings, title="reading the text")


def run(args: argparse.Namespace) -> None:
    settings, reading = read_settings(args, DiagnoseSettings), read_settings(args, ReadSettings)
    from nextword.mlflow_store import MlflowUnavailableError
    from nextword.storage.folder import Folder
    from nextword_serving.registration import attach
    from nextword_training.diagnose import CHART, TABLE, diagnose

    results = diagnose(args.model, args.text, args.out, settings, reading)
    if args.json:
        print_json(
            {
                "model": result.name,
                "reach": result.reach,
                "spectral_radii": result.spectral_radii,
                "gradient_norms": result.norms.tolist(),
            }
            for result in results
        )
    else:
        last = settings.distance
        distances = [k for k in (0, 1, 2, 5, 10, 20, 50, 100, 200, 500) if k < last] + [last]
        radii = [" ".join(f"{max(gates):.2f}" for gates in r.spectral_radii) for r in results]
        reaches = [f"{r.reach}{' or more' * (r.reach == last)} tokens" for r in results]
        print_table(
            [
                ["gradient norm", *args.model],
                *([f"  {k} back", *(f"{r.norms[k]:.2e}" for r in results)] for k in distances),
                ["spectral radius", *(text or "-" for text in radii)],
                ["useful reach", *reaches],
            ]
        )
    note(f"Wrote {CHART} and {TABLE} to {args.out}.")
    try:
        for result in results if Folder.at(args.out).is_local else []:
            attach(result.model, args.out)
    except MlflowUnavailableError as error:
        note(f"They were not added to the models' runs. {error}")
