"""The graphs on the architecture page are the ones that its code prints."""

import re
from pathlib import Path

PAGE = (Path(__file__).parents[2] / "docs" / "architecture.md").read_text("utf-8")


def test_the_page_shows_the_printed_graphs(capsys):
    exec(re.search(r"(?ms)^```python$(.*?)^```$", PAGE)[1], {})
    output = capsys.readouterr().out
    # From the layout pass on, the graphs depend on the vector width.
    graphs = re.findall(r"(?ms)^```text\n(%0.*?)^```$", PAGE.split("### Layout")[0])
    assert [graph in output for graph in graphs] == [True] * 3
