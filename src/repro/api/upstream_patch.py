"""The one function that changes Ultralytics' globals, when the user calls it."""

from ultralytics.nn import tasks

from repro.models.yaml_layers import parse_layers


def patch_ultralytics() -> None:
    """Make this package's blocks and the registered ones known to plain `ultralytics.YOLO("my.yaml")`.

    It replaces `ultralytics.nn.tasks.parse_model` in this process. A file that names none of those blocks is built as
    before. Ultralytics trains the network with its own loss, which has no degradation term.
    """
    tasks.parse_model = parse_layers
