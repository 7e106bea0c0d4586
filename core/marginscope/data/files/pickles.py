"""Pickles run code when they are loaded, so they are only recognized, never opened."""

from marginscope.data.files.member import Member
from marginscope.errors import InputError

_TORCH_SUFFIXES = (".pt", ".pth", ".ckpt")
_SUFFIXES = (".pkl", ".pickle", ".joblib", *_TORCH_SUFFIXES)
_PROTOCOL_MARKS = (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")
_CIFAR_NAMES = ("data_batch_", "test_batch", "batches.meta")

SAVE_AS_NPZ = 'numpy.savez("data.npz", x_train=..., y_train=..., x_test=..., y_test=...)'


def refuse_pickle(file: Member, save_as: str = SAVE_AS_NPZ) -> None:
    """Raise if `file` is pickled, and say how to convert it."""
    head = file.read(256)
    from_torch = file.suffix in _TORCH_SUFFIXES or (head.startswith(b"PK") and b"/data.pkl" in head)
    if not (from_torch or file.suffix in _SUFFIXES or head.startswith(_PROTOCOL_MARKS)):
        return
    if file.basename.startswith(_CIFAR_NAMES) or "cifar-100-python" in file.name:
        remedy = (
            "Use CIFAR's binary version instead: cifar-10-binary.tar.gz or cifar-100-binary.tar.gz, "
            "from the same page."
        )
    else:
        loader = "torch.load" if from_torch else "the library that wrote it"
        remedy = f"If you trust it, load it with {loader} and save its arrays with {save_as}."
    raise InputError(f"{file.name} is pickled, and marginscope never unpickles, as that runs code. {remedy}")
