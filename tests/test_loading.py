"""Loading needs no compiler, unless the stored code cannot run here."""

import dataclasses
import json
import pickle

import numpy as np
import pytest
from support.engines import FOREIGN, X, assert_agrees, rewritten, small_engine
from support.native_programs import run_python

import tenfuse
from tenfuse import RecompileWarning
from tenfuse.runtime import Engine, file

pytestmark = pytest.mark.filterwarnings("error::tenfuse.RecompileWarning")


@pytest.fixture
def path(tmp_path):
    small_engine().save(tmp_path / "small.engine")
    return tmp_path / "small.engine"


def test_a_fresh_process_loads_it_without_the_compiler(path):
    script = f"""
        import sys, numpy as np, tenfuse
        print(tenfuse.load({str(path)!r})(np.ones({X.shape}, "f4")).tobytes().hex())
        assert not {{"torch", "onnx", "triton", "tenfuse.ir"}} & set(sys.modules)"""
    assert run_python(script) == small_engine()(np.ones_like(X)).tobytes().hex()


def test_an_engine_for_another_architecture_is_recompiled_once(path):
    foreign = small_engine(FOREIGN)
    foreign.save(path)
    with pytest.warns(RecompileWarning, match="cannot run on this machine's architecture"):
        engine = tenfuse.load(path)
    assert_agrees(engine)
    engine.save(path)
    assert_agrees(tenfuse.load(path))
    with pytest.warns(RecompileWarning):
        assert_agrees(pickle.loads(pickle.dumps(foreign)))
    assert tenfuse.load(path, target=FOREIGN).program.code[:20] == foreign.program.code[:20]


def test_an_instruction_that_this_processor_lacks_is_never_run(path):
    engine = small_engine()
    program = dataclasses.replace(engine.program, features=("avx1024",))
    Engine(program, graph=engine.stored_graph).save(path)
    with pytest.warns(RecompileWarning, match="needs avx1024"):
        assert_agrees(tenfuse.load(path))


def test_code_with_another_interface_is_recompiled(path, monkeypatch):
    path.write_bytes(rewritten(path.read_bytes(), "program.json", lambda _: "quite different"))
    monkeypatch.setitem(file.CODE_INTERFACES, "cpu", file.CODE_INTERFACES["cpu"] + 1)
    with pytest.warns(RecompileWarning, match="another interface"):
        assert_agrees(tenfuse.load(path))


def test_a_gpus_engine_runs_on_the_cpu_where_there_is_no_gpu(path, monkeypatch):
    monkeypatch.setattr("tenfuse.loading.gpu_here", lambda: None)
    tenfuse.build(lambda x: x + 1, X, device="cuda", target="sm_90").save(path)
    with pytest.warns(RecompileWarning, match="for sm_90, and there is no GPU"):
        assert np.array_equal(tenfuse.load(path)(X), X + 1)


@pytest.mark.skipif(FOREIGN != "aarch64", reason="needs x86-64")
def test_x86_64_v3_code_runs_as_it_is(path):
    small_engine("x86-64-v3").save(path)
    engine = tenfuse.load(path)
    assert engine.program.target == "x86-64-v3"
    assert_agrees(engine)


def test_a_pickled_engine_needs_no_compiler_and_can_be_saved(path):
    path.write_bytes(pickle.dumps(small_engine()))
    script = f"""
        import pickle, sys, numpy as np
        engine = pickle.load(open({str(path)!r}, "rb"))
        print(engine(np.ones({X.shape}, "f4")).tolist())
        engine.save({str(path)!r})
        assert "tenfuse.ir" not in sys.modules"""
    assert json.loads(run_python(script)) == small_engine()(np.ones_like(X)).tolist()
    assert_agrees(tenfuse.load(path, target="host"))
