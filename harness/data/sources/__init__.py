"""One reader per corpus format. Each yields plain rows, which `data.ingest` interprets."""
