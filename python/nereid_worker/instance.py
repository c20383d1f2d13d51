"""What the functions of triton_python_backend_utils need to know of the model that calls them."""

from dataclasses import dataclass


@dataclass
class InstanceInfo:
    model_name: str = ""
    version_folder: str = ""
    # The model's folder, or that of its backend.
    code_folder: str = ""
    # True from the end of `initialize` to the start of `finalize`.
    is_serving: bool = False


instance = InstanceInfo()
