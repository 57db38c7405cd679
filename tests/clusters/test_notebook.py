import json

import pytest

import dask_ballast as ballast


@pytest.mark.long
def test_the_notebook_goes_from_deaths_to_none(request, tmp_path, monkeypatch):
    examples = request.config.rootpath / "examples"
    monkeypatch.syspath_prepend(examples)
    monkeypatch.chdir(tmp_path)
    names = {}
    for cell in json.loads((examples / "dying-job.ipynb").read_text())["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), names)
    watched, placed = ballast.open_store().runs["worker_deaths"]
    assert watched > placed == 0
    assert "died of memory" in names["watched"]._repr_html_()
