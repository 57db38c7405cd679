"""A user's DataFrame as an input. A pandas one is written to Parquet, so that a restarted worker can reread it."""

from __future__ import annotations

import hashlib
import secrets
import sys
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from dask_ballast.store.errors import BallastError


def is_dask_frame(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("dask.dataframe"), "DataFrame", ()))


def as_arrow(frame: pd.DataFrame) -> Any:
    try:
        return pa.Table.from_pandas(frame.rename(columns=str), preserve_index=False).replace_schema_metadata()
    except (pa.ArrowException, ValueError, OverflowError) as error:
        problem = "; ".join(map(str, error.args))
        raise BallastError(
            f"the DataFrame cannot be read ({problem}); give each column one name and one type"
        ) from None


def as_file(frame: pd.DataFrame, folder: Path) -> Path:
    """Write the frame to a file named by its content, so that runs on the same data count as the same work."""
    draft = folder / secrets.token_hex(8)
    pq.write_table(as_arrow(frame), draft, compression="none", use_dictionary=False, write_statistics=False)
    with draft.open("rb") as file:
        digest = hashlib.file_digest(file, "sha1").hexdigest()[:8]
    return draft.replace(folder / f"DataFrame-{digest}.parquet")
