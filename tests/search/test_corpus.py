from pgconsole.demo.corpus import INDEX, QUERIES, load_corpus


def test_the_sample_queries_show_hits_corrections_and_misses(pg):
    load_corpus(pg)
    results = {text: pg.search.query(INDEX, text) for text in QUERIES}
    assert [text for text, found in results.items() if not found.hits] == list(QUERIES[-3:])
    assert results["chekpoint"].corrected == "checkpoint"
    assert "setting:statement_timeout" in [hit.id for hit in results["statement timeout"].hits]
    assert "function:pg_advisory_lock" in [hit.id for hit in results["advisory lock"].hits]
