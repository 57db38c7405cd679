import json

import pytest

import dask_ballast as ballast


@pytest.fixture
def execute(request, tmp_path, monkeypatch):
    examples = request.config.rootpath / "examples"
    monkeypatch.syspath_prepend(examples)
    monkeypatch.chdir(tmp_path)

    def run(notebook):
        names = {}
        for cell in json.loads((examples / notebook).read_text())["cells"]:
            if cell["cell_type"] == "code":
                exec("".join(cell["source"]), names)
        return names

    return run


@pytest.mark.long
def test_the_notebook_goes_from_deaths_to_none(execute):
    names = execute("dying-job.ipynb")
    watched, placed = ballast.open_store().runs["worker_deaths"]
    assert watched > placed == 0
    assert "died of memory" in names["watched"]._repr_html_()


@pytest.mark.long
def test_the_notebook_goes_from_a_dataframe_to_a_saved_figure(execute, tmp_path):
    names = execute("graphs-and-search.ipynb")
    assert names["ranks"]["value"].sum() == pytest.approx(1)
    assert names["recommended"]["source"].tolist() == [7, 7, 7, 42, 42, 42]
    assert names["hits"]["document"].tolist() == ["a", "b", "c"]
    assert names["runs"].groupby("strategy")["status"].sum().to_dict() == dict.fromkeys(
        ["Emptiest", "location", "round-robin"], "okok"
    )
    assert (tmp_path / "network.pdf").read_bytes().startswith(b"%PDF")
    assert "Emptiest & 2/2" in (tmp_path / "emptiest.tex").read_text()
