import os
import signal
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import pytest

from support import REPOSITORY, need

# A shell's background job ignores Ctrl-C, and the commands that these tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def data():
    """The folder of real photos."""
    folder = Path(os.environ.get("TRAPWATCH_DATA", REPOSITORY.parent / "shared" / "data"))
    need((folder / "cards-spohf").is_dir(), f"the real photos are not in {folder}; set TRAPWATCH_DATA")
    return folder


@pytest.fixture(scope="session")
def rtx():
    """TensorRT-RTX, which builds real engines with no GPU."""
    need(find_spec("tensorrt_rtx_bindings"), "TensorRT-RTX is not installed")
    return import_module("tensorrt_rtx_bindings")


@pytest.fixture
def gpu(rtx, monkeypatch, tmp_path):
    """A pretend GPU with an empty engine cache."""
    from fake_gpu import FakeGpu

    fake = FakeGpu(rtx)
    for name, module in fake.modules().items():
        monkeypatch.setitem(sys.modules, name, module)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return fake


@pytest.fixture
def random_backbones(monkeypatch):
    """timm's architectures without their weights, so that tiny ones can stand in for large ones."""
    import timm

    create = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda name, pretrained, **options: create(name, **options))


@pytest.fixture(scope="session")
def text_models(tmp_path_factory):
    """Folders with a tiny ALBERT, and with TinyBERT's architecture; both untrained."""
    import transformers as t

    from drawn import NOTES

    words = sorted({word for notes in NOTES.values() for note in notes for word in note.split()})
    tokenizer = t.BertTokenizer(
        {word: n for n, word in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words])}
    )
    configs = {
        "albert": t.AlbertConfig(
            vocab_size=64,
            embedding_size=16,
            hidden_size=32,
            num_hidden_layers=2,
            num_attention_heads=2,
            intermediate_size=32,
        ),
        "tinybert": t.BertConfig(
            vocab_size=64,
            hidden_size=312,
            num_hidden_layers=4,
            num_attention_heads=12,
            intermediate_size=1200,
        ),
    }
    folders = {name: tmp_path_factory.mktemp(name) for name in configs}
    for name, folder in folders.items():
        t.set_seed(0)
        t.AutoModel.from_config(configs[name]).save_pretrained(folder)
        tokenizer.save_pretrained(folder)
    return folders
