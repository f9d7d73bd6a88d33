import os
from typing import Any

from surefoot._settings.documents import by_setting_name, read_document
from surefoot._settings.named_code import with_imports
from surefoot.errors import SettingError


def read_config(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Read the settings in a config file.

    Wrappers, networks and a callback that it names as `module:name` are imported, as they are from flags.

    Args:
        path: A TOML, YAML or JSON file.

    Returns:
        The settings, as keywords for `train`.
    """
    settings = by_setting_name(read_document(path), path)
    for name in ("algorithm", "env", "eval_env"):
        # With env_kwargs or a recipe's settings, such a name could call any function with any arguments.
        if ":" in str(settings.get(name)):
            raise SettingError(f"{path} cannot name code of your own as the {name}. Give it on the command line.")
    return with_imports(settings)
