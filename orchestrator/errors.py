"""The two ways that a command fails, each with its exit status."""

import click


class LabFailed(click.ClickException):
    exit_code = 1


class BadInput(click.ClickException):
    exit_code = 2
