"""download.py URL FOLDER: the demo's last step, against the kind job's port-forwarded MinIO."""

import sys
from pathlib import Path

from rankscope.client.fetch.download import download_run
from rankscope.storage import Access, Location, open_store

run = Location.parse(sys.argv[1])
store = open_store(run, Access(endpoint="http://127.0.0.1:9000", region="us-east-1"))
manifest = download_run(store, run, Path(sys.argv[2]))
ranks = sorted(artifact.rank for artifact in manifest.artifacts if artifact.rank is not None)
if ranks != [0, 1, 2, 3]:
    sys.exit(f"Expected the traces of ranks 0 to 3, but the manifest lists {ranks}.")
