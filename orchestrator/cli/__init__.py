"""The `trapline` command. Command modules import heavy libraries late, so that `--help` stays quick."""

import click


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="trapline")
def main() -> None:
    """Run samples in a disposable guest, and say whether and when they began to encrypt."""
