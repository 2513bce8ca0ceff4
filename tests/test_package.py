import runpy
from importlib.metadata import version

import pytest

import extrabert as eb
from extrabert.errors import importing_extra
from tests.support import ROOT, run_python


def test_importing_changes_no_global_setting_and_opens_no_socket():
    code = """
        import csv, logging, os, random, sys, numpy, torch

        def settings():
            return (
                torch.get_num_threads(), torch.get_default_dtype(), torch.get_float32_matmul_precision(),
                torch.is_grad_enabled(), torch.get_rng_state().tolist(), random.getstate(),
                numpy.random.get_state()[1].tolist(), dict(os.environ), csv.field_size_limit(),
                logging.root.level, list(logging.root.handlers),
            )

        before, sockets = settings(), []
        sys.addaudithook(lambda event, _: event.startswith("socket.") and sockets.append(event))
        from extrabert import *
        print(settings() == before, sockets, "transformers" in sys.modules)
    """
    assert run_python(code).strip() == "True [] False"


def test_data_needs_no_torch():
    assert run_python("import sys, extrabert as eb; eb.data.read; print('torch' in sys.modules)").strip() == "False"


def test_the_version_is_the_installed_one():
    assert eb.__version__ == version("extrabert")


def test_the_api_reference_follows_the_docstrings():
    maker = runpy.run_path(str(ROOT / "docs/make_api.py"))
    assert maker["PAGE"].read_text("utf-8") == maker["page"](), "run python docs/make_api.py"


@pytest.mark.parametrize(("extra", "command"), [("tensorboard", '"tensorboard>='), ("onnx", '"onnx>=1.24" "onnxrun')])
def test_a_missing_extra_gives_a_command_that_works_in_any_folder(extra, command):
    with pytest.raises(eb.ExtrabertError, match=f"Run: pip install {command}"), importing_extra(extra):
        raise ImportError
