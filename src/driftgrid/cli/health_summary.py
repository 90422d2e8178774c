"""Printing a run's health."""

from datetime import UTC, datetime

from driftgrid.cli.formatting import format_value
from driftgrid.cli.logs import print_message
from driftgrid.jobs.health import Health
from driftgrid.pipeline.health_rules import describe_losses


def print_health(health: Health) -> None:
    print_message(f"{'Healthy' if health.healthy else 'Unhealthy'} ({health.state}).")
    for reason in health.reasons:
        print_message(f"  {reason['name']}: {reason['message']}")
    if health.incidents:
        print_message("Recent incidents, which have ended:")
    for incident in health.incidents:
        start = format_value(datetime.fromtimestamp(round(incident["start"]), UTC))
        print_message(f"  {start}  {incident['name']}: {incident['message']}")
    if losses := health.signals["losses"]:
        print_message(f"Since the run began: {describe_losses(losses)}.")
