"""Writes the dashboards' JSON, and none of the other files that `make generate` writes."""

from dashboards.catalogue import files

if __name__ == "__main__":
    for path, text in files().items():
        path.write_text(text)
