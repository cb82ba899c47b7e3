"""`lanewise devices`."""

import json

import click

from lanewise.devices import survey
from lanewise.errors import Error
from lanewise.runtime.device import Device


@click.command("devices")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def command(as_json: bool) -> None:
    """Show each device with its limits, and why a missing one is missing."""
    descriptions = {name: _describe(found) for name, found in survey().items()}
    if as_json:
        click.echo(json.dumps(descriptions, indent=2))
        return
    for name, description in descriptions.items():
        click.secho(name, bold=True)
        for key, value in description.items():
            click.echo(f"  {key:<20}{value}")


def _describe(found: Device | Error) -> dict[str, str]:
    try:
        return found.properties() if isinstance(found, Device) else {"missing": str(found)}
    except Error as error:
        return {"missing": str(error)}
