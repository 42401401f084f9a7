"""Libraries that are compiled against torch: their install commands, mismatched builds, and transformers' fallbacks."""

import dataclasses

import pytest
from test_doctor_rules import RAN, diagnosis, evidence

from forgekernel.doctor.assessment import Examined, assess, wheels_to_look_up
from forgekernel.doctor.rules import rulebook
from forgekernel.report.doctor import print_diagnosis
from forgekernel.worker.doctor.diagnosis import diagnose
from forgekernel.worker.protocol.doctor import Attempt, DiagnoseRequest

PIP = "'/my env/python' -m pip install --no-deps"
CONV = Examined("causal_conv1d", "causal-conv1d", "causal_conv1d", optional=True)
MAMBA = Examined("gated_rms_norm", "mamba-ssm", "mamba_ssm", optional=True)
XFORMERS = Examined("attention", "xformers", "xformers")
BASE = {"transformers": "5.17.0", "einops": "0.8.2", "packaging": "26.4", "numpy": "2.4.6"}
ALL = BASE | {"causal_conv1d": "1.5.0", "mamba_ssm": "2.2.4", "fla": "0.6.2", "xformers": "0.0.33.post2"}
CONV_WHEEL = (
    "https://github.com/Dao-AILab/causal-conv1d/releases/download/v1.7.0/"
    "causal_conv1d-1.7.0%2Bcu13torch2.11cxx11abiTRUE-cp312-cp312-linux_x86_64.whl"
)
MAMBA_WHEEL = (
    "https://github.com/state-spaces/mamba/releases/download/v2.3.2.post1/"
    "mamba_ssm-2.3.2.post1%2Bcu13torch2.11cxx11abiTRUE-cp312-cp312-linux_x86_64.whl"
)
XFORMERS_WHEEL = "https://download.pytorch.org/whl/cu130/xformers-0.0.35-py39-none-manylinux_2_28_x86_64.whl"
XFORMERS_WARNING = """WARNING[XFORMERS]: xFormers can't load C++/CUDA extensions. xFormers was built for:
    PyTorch 2.9.1+cu128 with CUDA 1208 (you have 2.11.0+cu130)
    Python  3.10.19 (you have 3.12.3)"""


def after_importing(imports, *examined):
    found = dataclasses.replace(evidence(*examined, versions=ALL), imports=imports)
    return assess(found, rulebook(), dict.fromkeys(wheels_to_look_up(found, rulebook()), True))


@pytest.mark.parametrize(
    ("examined", "wheel", "variables", "source"),
    [
        (CONV, CONV_WHEEL, "CAUSAL_CONV1D_FORCE_BUILD=TRUE ", "causal-conv1d==1.7.0"),
        (MAMBA, MAMBA_WHEEL, "MAMBA_FORCE_BUILD=TRUE ", "mamba-ssm==2.3.2.post1"),
        (XFORMERS, XFORMERS_WHEEL, "", "git+https://github.com/facebookresearch/xformers@v0.0.35"),
    ],
)
def test_the_matching_wheel_is_planned_and_a_source_build_only_shown(examined, wheel, variables, source):
    (fix,) = diagnosis(examined, versions=BASE, published=True).plan
    assert fix.command == f"{PIP} --only-binary=:all: {wheel}"
    found = diagnosis(examined, versions=BASE, published=False)
    assert found.plan == []
    assert found.references[0].mends[-1].command == f"{variables}{PIP} --no-build-isolation {source}"


def test_xformers_comes_from_pypi_for_cuda_12():
    (fix,) = diagnosis(XFORMERS, cuda="12.8").plan
    assert fix.command == f"{PIP} --only-binary=:all: xformers==0.0.35 numpy==2.4.6"
    assert diagnosis(XFORMERS, cuda="12.8", architecture="aarch64").plan == []


def test_mamba_ssm_is_not_installed_without_transformers():
    found = diagnosis(MAMBA, published=True)
    assert found.plan == []
    assert "without transformers" in found.references[0].mends[0].note


def test_causal_conv1d_is_not_offered_before_turing():
    found = diagnosis(CONV, capability="7.0", versions=BASE | {"fla": "0.6.2"}, published=True)
    assert (found.references[0].status, found.plan, found.notices) == ("not_for_device", [], [])


def test_each_slow_path_of_transformers_is_a_note_with_a_command(capsys):
    found = diagnosis(versions=BASE, published=True)
    assert (found.healthy, found.plan) == (True, [])
    assert [(each.id, each.severity, each.mends[0].command.split()[-1]) for each in found.notices] == [
        ("transformers-without-causal-conv1d", "note", CONV_WHEEL),
        ("transformers-without-fla", "note", "fla-core==0.6.2"),
        ("transformers-without-mamba-ssm", "note", MAMBA_WHEEL),
    ]
    print_diagnosis(found)
    shown = capsys.readouterr().out
    assert f"to install: {PIP} --only-binary=:all: {CONV_WHEEL}" in shown
    assert "notes above are optional" in shown


@pytest.mark.parametrize(
    "facts", [{}, {"versions": ALL}, {"versions": BASE, "platform": "cpu"}, {"versions": BASE, "platform": "rocm"}]
)
def test_transformers_is_mentioned_only_if_it_lacks_a_package_on_cuda(facts):
    assert [each.id for each in diagnosis(**facts).notices if each.id != "rocm"] == []
    assert wheels_to_look_up(evidence(**facts), rulebook()) == []


@pytest.mark.parametrize(
    "words", ["undefined symbol: _ZN3c104cuda9SetDeviceEi", "libcudart.so.12: cannot open shared object file"]
)
def test_a_build_for_another_torch_is_explained_and_slows_transformers(words):
    found = after_importing({"causal_conv1d": Attempt("import", 0, error=f"ImportError: {words}")})
    mismatch, fallback = found.notices
    assert (mismatch.id, fallback.id) == ("build-mismatch", "transformers-without-causal-conv1d")
    assert "causal_conv1d 1.5.0 was not built for torch 2.11.0+cu130 with CUDA 13.0" in mismatch.says
    assert words in mismatch.says
    assert mismatch.mends[0].command == f"{PIP} --only-binary=:all: --force-reinstall --no-cache-dir {CONV_WHEEL}"
    assert (found.healthy, found.plan) == (True, [])


def test_a_missing_dependency_is_not_a_mismatch():
    attempt = Attempt("import", 0, error="ModuleNotFoundError", missing_module="einops")
    (notice,) = after_importing({"mamba_ssm": attempt}).notices
    assert (notice.id, notice.mends[0].name) == ("transformers-without-mamba-ssm", "einops")


@pytest.mark.parametrize("attempt", [RAN, Attempt("import", None), Attempt("torch", 0, error="undefined symbol: x")])
def test_a_package_is_not_blamed_for_a_slow_import_or_a_broken_torch(attempt):
    assert after_importing({"mamba_ssm": attempt}).notices == []


@pytest.mark.parametrize(("attempt", "replaced"), [(RAN, False), (Attempt("step", 0, error="RuntimeError"), True)])
def test_an_xformers_that_warns_is_replaced_only_if_its_reference_fails(attempt, replaced):
    imports = {"xformers": Attempt("done", 0, log=XFORMERS_WARNING)}
    found = after_importing(imports, dataclasses.replace(XFORMERS, attempt=attempt))
    (notice,) = found.notices
    assert "built for: PyTorch 2.9.1+cu128 with CUDA 1208" in notice.says
    assert notice.mends[-1].command.endswith(f"--force-reinstall --no-cache-dir {XFORMERS_WHEEL}")
    assert found.plan == ([notice.mends[-1]] if replaced else [])


def test_the_worker_imports_what_is_installed_and_keeps_errors_and_warnings(tmp_path, monkeypatch):
    (tmp_path / "causal_conv1d.py").write_text("raise ImportError('a.so: undefined symbol: _ZN3c10')")
    (tmp_path / "xformers.py").write_text(f"import logging\nlogging.warning({XFORMERS_WARNING!r})")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    names = ["causal_conv1d", "no_such_library", "xformers"]
    request = DiagnoseRequest(
        device="cpu", modules=names, imports=names, distributions=[], metrics=[], orders=[], limit_s=120
    )
    imports = diagnose(request, tmp_path).imports
    assert {name: each.stage for name, each in imports.items()} == {"causal_conv1d": "import", "xformers": "done"}
    assert [each.id for each in after_importing(imports).notices].count("build-mismatch") == 2
