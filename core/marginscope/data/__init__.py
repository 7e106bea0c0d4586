"""Data sets from file to array. Importing this loads neither torch nor any reader's library."""

from marginscope.data.dataset import Dataset, DatasetInfo, LabelledInputs
from marginscope.data.inputs import column_names, unscaled_inputs
from marginscope.data.preparing import PreparedData, PreparedSplit, prepare, prepare_run

__all__ = [
    "Dataset",
    "DatasetInfo",
    "LabelledInputs",
    "PreparedData",
    "PreparedSplit",
    "column_names",
    "prepare",
    "prepare_run",
    "unscaled_inputs",
]
