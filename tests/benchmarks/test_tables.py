import json

from benchmarks.tables import PAGE, RESULTS, with_tables


def test_the_page_shows_the_stored_results():
    page, results = PAGE.read_text("utf-8"), json.loads(RESULTS.read_text("utf-8"))
    assert with_tables(page, results) == page
    results["peers"]["results"]["minilm"]["engines"]["relax-vulkan"]["median_ms"] = 12345
    assert "| MiniLM, 128 tokens | 12345 (" in with_tables(page, results)
