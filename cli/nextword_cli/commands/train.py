import argparse
import time

from nextword_cli.options import add_settings, read_settings
from nextword_cli.tracked import add_registry_arguments, train_and_register
from nextword_training.recipes import RECIPES, describe_settings
from nextword_training.settings import TrainSettings


def add_training_arguments(parser: argparse.ArgumentParser) -> None:
    add_settings(parser, TrainSettings, title="training", repeated={"set"})


def read_training_settings(args: argparse.Namespace) -> TrainSettings:
    return read_settings(args, TrainSettings)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dataset", metavar="DATASET")
    parser.add_argument("--out", required=True, metavar="MODEL")
    add_training_arguments(parser)
    add_registry_arguments(parser)
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.epilog = f"recipes:\n  {', '.join(RECIPES)}\n\nkeys for --set:\n{describe_settings()}"


def run(args: argparse.Namespace) -> None:
    started, settings = time.time(), read_training_settings(args)
    train_and_register(
        args.dataset, args.out, settings, name=args.name, promote=args.promote, started=started
    )
